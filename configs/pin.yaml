# Parameterized Indexed Networks for any environment with Discrete actions and episodes that end.
seed_everything: 0
model:
  class_path: lightning_rl.PIN
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [64, 64]
data:
  env: {id: CartPole-v1}
  total_steps: 100000
