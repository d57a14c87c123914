# DQN's defaults on LunarLander-v3: 200,000 steps. Needs the box2d extra.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
data:
  env: {id: LunarLander-v3}
  total_steps: 200000
