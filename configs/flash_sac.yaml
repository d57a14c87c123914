# FlashSAC at a size for CPUs, for any environment with Box actions.
seed_everything: 0
model:
  class_path: lightning_rl.FlashSAC
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: {start: 3.0e-3, end: 3.0e-4, steps: 100000}
data:
  env: {id: Pendulum-v1}
  total_steps: 100000
