# Epsilon-greedy DQN on pin_swingup's task, at its pace: the control.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    epsilon: {start: 1.0, end: 0.05, episodes: 1000}
    hidden_sizes: [50, 50, 50]
    target_sync_steps: 7000  # About 10 episodes.
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    loss: huber
    max_grad_norm: 10.0
    n_step: 1
    normalize_observations: false
    normalize_rewards: false
    average_updates: null
    normalize_layers: false
    longest_hold: 1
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
