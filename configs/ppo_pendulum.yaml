# PPO's defaults on Pendulum-v1: 200,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
data:
  env: {id: Pendulum-v1}
  total_steps: 200000
