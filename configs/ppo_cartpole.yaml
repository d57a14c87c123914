# PPO's defaults on CartPole-v1: 100,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
data:
  env: {id: CartPole-v1}
  total_steps: 100000
