# A small DQN on Mountain Car's time objective alone, with a bonus at the goal. It saves after each
# win, and logs the returns of all three objectives.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    epsilon: {start: 1.0, end: 0.01, episodes: 20}
    hidden_sizes: [24, 48]
    normalize_observations: true
    loss: mse
    double: true
    target_sync_steps: 200
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    max_grad_norm: 10.0
    n_step: 1
    normalize_rewards: false
    clip_observations: 10.0
    average_updates: null
    normalize_layers: false
    longest_hold: 1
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
    init_args: {capacity: 10000, alpha: 0.0}
  total_episodes: 400
  warmup_steps: 32
  steps_per_round: 4
  updates_per_round: 4
  batch_size: 32
evaluation: {every_steps: 10000, episodes: 10}
checkpoint: {every_steps: 20000, win_return: -199}
