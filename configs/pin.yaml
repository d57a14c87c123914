# Parameterized Indexed Networks for any environment with Discrete actions and episodes that end.
seed_everything: 0
model:
  class_path: lightning_rl.PIN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [64, 64]
    heads: 2
    prior_scale: 2
    uncertainty_prior_scale: 2
    sigma: 2
    target_sync_episodes: 1
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.0}  # Uniform; 0.6 prioritizes by the mean's error.
  total_steps: 100000
  warmup_steps: 0
  episodes_per_round: 1
  updates_per_round: 20
  batch_size: 64
evaluation: {every_steps: 5000, episodes: 10}
checkpoint: {every_steps: 10000}
