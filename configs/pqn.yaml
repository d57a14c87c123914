# PQN, Q-learning without replay, for any environment with Discrete actions.
seed_everything: 0
model:
  class_path: lightning_rl.PQN
  init_args:
    gamma: 0.99
    q_lambda: 0.9
    lr: {start: 1.0e-3, end: 5.0e-5, steps: 200000}
    epsilon: {start: 1.0, end: 0.05, steps: 40000}
    epochs: 4
    hidden_sizes: [128, 128]
    normalize_observations: auto
    normalize_rewards: true
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 16}
  total_steps: 200000
  steps_per_round: 512
  batch_size: 128
evaluation: {every_steps: 10000, episodes: 10}
checkpoint: {every_steps: 50000}
