# Epsilon-greedy DQN on bsuite's deep sea: the control, which needs about 2^N episodes.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    epsilon: 0.05
    hidden_sizes: [50, 50]
    target_sync_steps: 20
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    loss: huber
    max_grad_norm: 10.0
    n_step: 1
    normalize_rewards: false
    average_updates: null
    normalize_layers: false
    longest_hold: 1
data:
  env:
    id: deep_sea/0
    wrappers: [{class_path: lightning_rl.OneHotIndex}]
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 10000, alpha: 0.0}
  total_episodes: 10000
  warmup_steps: 0
  episodes_per_round: 1
  updates_per_round: 20
  batch_size: 32
evaluation: {every_steps: 2000, episodes: 1}
checkpoint: {every_steps: 50000}
