# PPO's defaults on LunarLander-v3: 600,000 steps. Needs the box2d extra.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
data:
  env: {id: LunarLander-v3}
  total_steps: 600000
