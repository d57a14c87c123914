# DQN tuned for CartPole-v1: 50,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    n_step: 3
    lr: {start: 1.0e-3, end: 1.0e-4, steps: 50000}
    epsilon: {start: 1.0, end: 0.05, steps: 8000}
    hidden_sizes: [128, 128]
    target_sync_steps: 250
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.4}
  total_steps: 50000
  warmup_steps: 1000
  steps_per_round: 40
  updates_per_round: 20
  batch_size: 64
evaluation: {every_steps: 2500, episodes: 10}
checkpoint: {every_steps: 10000}
