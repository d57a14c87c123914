# DQN tuned for MountainCar-v0: 120,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    n_step: 5
    lr: {start: 2.0e-3, end: 1.0e-4, steps: 120000}
    epsilon: {start: 1.0, end: 0.05, steps: 20000}
    hidden_sizes: [128, 128]
    target_sync_steps: 500
    normalize_observations: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    loss: huber
    max_grad_norm: 10.0
    normalize_rewards: false
    clip_observations: 10.0
    average_updates: null
    correct_returns: false
    normalize_layers: false
    longest_hold: 1
data:
  env: {id: MountainCar-v0, num_envs: 4}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 50000, beta_steps: 60000, normalize_weights: batch, alpha: 0.6, beta: 0.4}
  total_steps: 120000
  warmup_steps: 1000
  steps_per_round: 32
  updates_per_round: 16
  batch_size: 128
evaluation: {every_steps: 6000, episodes: 10}
checkpoint: {every_steps: 10000}
