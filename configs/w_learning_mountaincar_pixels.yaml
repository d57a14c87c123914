# Deep W-Networks on three-objective Mountain Car, from a stack of three frames.
seed_everything: 0
model:
  class_path: lightning_rl.WLearning
  init_args:
    gamma: 0.96  # Per four steps of the car.
    n_step: 3
    lr: 1.0e-3
    explore_steps: 15
    epsilon: {start: 0.5, end: 0.005, steps: 30000, shape: exponential}
    w_epsilon: {start: 1.0, end: 0.1, steps: 40000}
    w_start_steps: 15000
    convolutions: [[8, 4, 4], [16, 3, 2]]
    normalize_images: true
    hidden_sizes: [64]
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
    num_envs: 4
    kwargs: {max_episode_steps: 2000, render_mode: rgb_array}
    wrappers:
      - class_path: lightning_rl.MountainCar
        init_args: {start: -0.5, goal_reward: [100, 100, 0]}
      - class_path: lightning_rl.FrameSkip  # In one step the car moves by less than a pixel.
        init_args: {frames: 4}
      - class_path: gymnasium.wrappers.AddRenderObservation
      - class_path: lightning_rl.Grey
      - class_path: lightning_rl.Resize
        init_args: {size: [40, 60]}
      - class_path: lightning_rl.FrameStack
        init_args: {depth: 3}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 25000, normalize_weights: batch}
  total_steps: 60000
  warmup_steps: 2000
  steps_per_round: 32
  updates_per_round: 4
  batch_size: 32
evaluation: {every_steps: 10000, episodes: 1}
checkpoint: {every_steps: 20000}
logging: {every_steps: 2000}
