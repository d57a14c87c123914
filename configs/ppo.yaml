# PPO for any environment: Discrete, MultiDiscrete, MultiBinary or Box actions, or a Dict or Tuple of them.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: {start: 0.99, end: 0.995, steps: 500000}
    lr: 1.0e-3
    hidden_sizes: [64, 64]
data:
  env: {id: CartPole-v1}
  total_steps: 200000
