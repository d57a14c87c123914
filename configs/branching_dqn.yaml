# Branching DQN for any environment with MultiDiscrete or MultiBinary actions: give --data.env.id.
seed_everything: 0
model:
  class_path: lightning_rl.BranchingDQN
  init_args:
    gamma: 0.99
    n_step: 3
    lr: 1.0e-3
    epsilon: {start: 1.0, end: 0.05, steps: 10000}
    hidden_sizes: [128, 128]
    double: true
    dueling: true
    target_sync_steps: 250
    normalize_observations: auto
    normalize_rewards: auto
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 4}  # A Discrete action is one branch.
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
