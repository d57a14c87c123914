# Soft actor-critic for any environment with Box actions, or a Dict or Tuple of amounts and choices.
seed_everything: 0
model:
  class_path: lightning_rl.SAC
  init_args:
    gamma: 0.99
    n_step: 1
    lr: 1.0e-3
    hidden_sizes: [128, 128]
    target_tau: 0.01
    temperature: 0.2
    normalize_observations: auto
    normalize_rewards: auto
    compile: auto
data:
  env: {id: Pendulum-v1, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.4, beta: 0.4, beta_steps: 100000, normalize_weights: batch}
  total_steps: 100000
  warmup_steps: 1000
  steps_per_round: 8
  updates_per_round: 8
  batch_size: 128
evaluation: {every_steps: 5000, episodes: 10}
checkpoint: {every_steps: 25000}
