# SAC with truncated quantile critics (TQC), for any environment with Box actions.
seed_everything: 0
model:
  class_path: lightning_rl.SAC
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [128, 128]
    quantiles: 25
data:
  env: {id: Pendulum-v1}
  total_steps: 100000
