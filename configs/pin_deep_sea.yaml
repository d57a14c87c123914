# Parameterized Indexed Networks on bsuite's deep sea. The id deep_sea/K has size 10 + 2K.
seed_everything: 0
model:
  class_path: lightning_rl.PIN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [128]
    heads: 2
    prior_scale: 5
    uncertainty_prior_scale: 2
    sigma: 2
    target_sync_episodes: 1
    redraw_prior_episodes: 100  # Not in the paper.
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_rewards: false
    average_updates: null
    epsilon: 0.0
data:
  env:
    id: deep_sea/0
    wrappers: [{class_path: lightning_rl.OneHotIndex}]
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 500000, alpha: 0.0}
  total_episodes: 10000
  warmup_steps: 0
  episodes_per_round: 1
  updates_per_round: 20
  batch_size: 64
evaluation: {every_steps: 2000, episodes: 1}
checkpoint: {every_steps: 50000}
