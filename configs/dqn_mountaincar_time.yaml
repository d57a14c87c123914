# A small DQN on Mountain Car's time objective alone, with a bonus at the goal. It saves after each
# win, and logs the returns of all three objectives.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    epsilon: {start: 1.0, end: 0.01, episodes: 100}
    hidden_sizes: [24, 48]
    normalize_observations: true
    loss: mse
    double: true
    target_sync_steps: 200
    compile: auto
data:
  env:
    id: mo-mountaincar-v0
    kwargs: {max_episode_steps: 200}
    reward_weights: [1, 0, 0]
    wrappers:
      - class_path: lightning_rl.MountainCar
        init_args: {goal_bonus: 10}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.0}
  total_episodes: 400
  warmup_steps: 32
  steps_per_round: 16
  updates_per_round: 8
  batch_size: 32
evaluation: {every_steps: 10000, episodes: 10}
checkpoint: {every_steps: 20000, win_return: -199}
