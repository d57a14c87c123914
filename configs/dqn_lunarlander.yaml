# DQN tuned for LunarLander-v3: 300,000 steps. Needs the box2d extra.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.995
    n_step: 3
    lr: {start: 1.0e-3, end: 5.0e-5, steps: 300000}
    epsilon: {start: 1.0, end: 0.03, steps: 50000}
    hidden_sizes: [128, 128]
    target_sync_steps: 500
    dueling: true
    compile: auto
data:
  env: {id: LunarLander-v3, num_envs: 4}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, beta_steps: 75000, normalize_weights: batch}
  total_steps: 300000
  warmup_steps: 1000
  steps_per_round: 32
  updates_per_round: 8
  batch_size: 128
evaluation: {every_steps: 15000, episodes: 10}
checkpoint: {every_steps: 10000}
