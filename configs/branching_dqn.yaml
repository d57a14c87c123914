# Branching DQN for any MultiDiscrete or MultiBinary actions; by default Atari Boxing's joystick.
seed_everything: 0
model:
  class_path: lightning_rl.BranchingDQN
  init_args:
    gamma: 0.99
    n_step: 3
    lr: 5.0e-4
    epsilon: {start: 1.0, end: 0.05, steps: 20000}
    hidden_sizes: [256, 128]
    double: true
    dueling: true
    target_sync_steps: 500
data:
  env: {id: ALE/Boxing-v5, num_envs: 4}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 12500, normalize_weights: batch}
  total_steps: 100000
  warmup_steps: 1000
  steps_per_round: 32
  updates_per_round: 4
  batch_size: 64
evaluation: {every_steps: 10000, episodes: 5}
checkpoint: {every_steps: 10000}
