# HyperAgent for any environment with Discrete actions.
seed_everything: 0
model:
  class_path: lightning_rl.HyperAgent
  init_args:
    gamma: 0.99
    n_step: 5
    lr: {start: 1.0e-3, end: 1.0e-4, steps: 100000}
    hidden_sizes: [128, 128]
    prior_scale: 3
    indices: 8
    noise_std: 0.1
    target_sync_steps: 250
    normalize_observations: auto
    normalize_rewards: auto
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 4}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 25000, normalize_weights: batch}
  total_steps: 100000
  warmup_steps: 1000
  steps_per_round: 32
  updates_per_round: 8
  batch_size: 64
evaluation: {every_steps: 5000, episodes: 10}
checkpoint: {every_steps: 10000}
