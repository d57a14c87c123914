# DQN's defaults on Acrobot-v1: 100,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
data:
  env: {id: Acrobot-v1}
  total_steps: 100000
