# Double DQN with prioritized replay, for any environment with Discrete actions.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: 1.0e-3
    epsilon: {start: 1.0, end: 0.05, steps: 10000}
    hidden_sizes: [128, 128]
data:
  env: {id: CartPole-v1}
  total_steps: 100000
