# HyperAgent for any environment with Discrete actions.
seed_everything: 0
model:
  class_path: lightning_rl.HyperAgent
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: {start: 1.0e-3, end: 1.0e-4, steps: 100000}
    hidden_sizes: [128, 128]
data:
  env: {id: CartPole-v1}
  total_steps: 100000
