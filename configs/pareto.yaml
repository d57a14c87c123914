# The whole Pareto front, for any environment with Discrete actions and a vector reward.
seed_everything: 0
model:
  class_path: lightning_rl.Pareto
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: {start: 1.0e-3, end: 1.0e-4, steps: 50000}
    epsilon: {start: 1.0, end: 0.2, steps: 20000}
    hidden_sizes: [128, 128]
data:
  env: {id: deep-sea-treasure-concave-v0}
  total_steps: 50000
evaluation: {every_steps: 10000}  # Each plays every trade-off.
