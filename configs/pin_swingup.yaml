# Parameterized Indexed Networks on cartpole swing-up, with the authors' settings.
seed_everything: 0
model:
  class_path: lightning_rl.PIN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [50, 50, 50]
    heads: 2
    prior_scale: 2
    uncertainty_prior_scale: 2
    sigma: {start: 2, end: 1, episodes: 3600}
    target_sync_episodes: 10
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_observations: false
    normalize_rewards: false
    average_updates: null
    epsilon: 0.0
data:
  env:
    id: bsuite/cartpole_swingup-v0
    kwargs: {height_threshold: 0.95, x_reward_threshold: 1, x_threshold: 5, move_cost: 0.05}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 1000000, alpha: 0.0}
  total_episodes: 4000
  warmup_steps: 2000
  episodes_per_round: 1
  updates_per_round: 100
  max_updates_per_item: 100
  batch_size: 64
evaluation: {every_steps: 100000, episodes: 3}
checkpoint: {every_steps: 200000}
logging: {every_steps: 10000}
