# PPO for any environment: Discrete, MultiDiscrete, MultiBinary or Box actions, or a Dict or Tuple of them.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.99
    gae_lambda: 0.95
    lr: 3.0e-4
    clip_range: 0.2
    entropy_weight: 0.0
    epochs: 10
    hidden_sizes: [64, 64]
    normalize_observations: auto
    normalize_rewards: true
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 8}
  total_steps: 200000
  steps_per_round: 1024
  batch_size: 128
evaluation: {every_steps: 10000, episodes: 10}
checkpoint: {every_steps: 50000}
