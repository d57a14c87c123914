# Deep W-Networks on Mountain Car's time, reverse and forward objectives, from random starts.
seed_everything: 0
model:
  class_path: lightning_rl.WLearning
  init_args:
    gamma: 0.99
    n_step: 4
    lr: {start: 3.0e-3, end: 1.0e-4, steps: 200000}
    explore_steps: 60  # Not in the paper, which needs about a million steps to learn of the goal.
    epsilon: {start: 0.3, end: 0.02, steps: 80000, shape: exponential}
    w_epsilon: {start: 1.0, end: 0.1, steps: 150000}
    w_start_steps: 50000
    hidden_sizes: [64, 64]
    normalize_observations: true
    loss: mse
    double: true
    dueling: true
    target_sync_steps: 500
    tie_share: 0.1
    average_updates: 2000
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    max_grad_norm: 10.0
    normalize_rewards: false
    clip_observations: 10.0
    normalize_layers: false
data:
  env:
    id: mo-mountaincar-v0
    num_envs: 16
    kwargs: {max_episode_steps: 2000}
    wrappers:
      - class_path: lightning_rl.MountainCar
        init_args: {goal_reward: [100, 100, 0]}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 12500, normalize_weights: batch}
  total_steps: 200000
  warmup_steps: 2000
  steps_per_round: 128
  updates_per_round: 8
  batch_size: 128
evaluation: {every_steps: 50000, episodes: 10, max_episode_steps: 400}
checkpoint: {every_steps: 50000}
logging: {every_steps: 2000}
