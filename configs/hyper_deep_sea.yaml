# HyperAgent on bsuite's deep sea, with the paper's settings but one. The id deep_sea/K has size 10 + 2K.
seed_everything: 0
model:
  class_path: lightning_rl.HyperAgent
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [64, 64]
    index_size: 8  # With the paper's 4, the search stalls now and then.
    indices: 20
    prior_scale: 10
    target_sync_steps: 4
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    noise_std: 0.0
    max_grad_norm: 10.0
    n_step: 1
    normalize_rewards: false
    average_updates: null
data:
  env:
    id: deep_sea/0
    num_envs: 1
    wrappers: [{class_path: lightning_rl.OneHotIndex}]
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 1000000, alpha: 0.0}
  total_episodes: 2500
  warmup_steps: 128
  steps_per_round: 4
  updates_per_round: 4
  batch_size: 128
evaluation: {every_steps: 2000, episodes: 1}
checkpoint: {every_steps: 50000}
logging: {every_steps: 2000}
