# Soft actor-critic for any environment with Box actions, or a Dict or Tuple with discrete ones too.
seed_everything: 0
model:
  class_path: lightning_rl.SAC
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [128, 128]
data:
  env: {id: Pendulum-v1}
  total_steps: 100000
