# PPO for any environment: Discrete, MultiDiscrete, MultiBinary or Box actions, or a Dict or Tuple of them.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.995
    lr: 1.0e-3
    hidden_sizes: [64, 64]
data:
  env: {id: CartPole-v1}
  total_steps: 200000
