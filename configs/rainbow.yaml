# Rainbow for any environment with Discrete actions.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [128, 128]
    epsilon: {start: 1.0, end: 0.01, steps: 10000}
    noisy: true
    distributional: true
data:
  env: {id: CartPole-v1, num_envs: 4}
  updates_per_round: 4
  total_steps: 100000
