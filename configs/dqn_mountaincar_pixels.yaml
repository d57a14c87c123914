# DQN on Mountain Car's time objective alone, from the difference between two frames.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.96  # Per four steps of the car.
    n_step: 3
    lr: 1.0e-3
    epsilon: {start: 0.5, end: 0.05, steps: 20000}
    convolutions: [[8, 4, 4], [16, 3, 2]]
    normalize_images: true
    hidden_sizes: [64]
    double: true
    dueling: true
    target_sync_steps: 500
    compile: auto
data:
  env:
    id: mo-mountaincar-v0
    num_envs: 4
    kwargs: {max_episode_steps: 2000, render_mode: rgb_array}
    reward_weights: [1, 0, 0]
    wrappers:
      - class_path: lightning_rl.MountainCar
        init_args: {goal_bonus: 10}
      - class_path: lightning_rl.FrameSkip  # In one step the car moves by less than a pixel.
        init_args: {frames: 4}
      - class_path: gymnasium.wrappers.AddRenderObservation
      - class_path: lightning_rl.Grey
      - class_path: lightning_rl.Resize
        init_args: {size: [40, 60]}
      - class_path: lightning_rl.FrameDifference
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 25000, normalize_weights: batch}
  total_steps: 40000
  warmup_steps: 2000
  steps_per_round: 32
  updates_per_round: 4
  batch_size: 32
evaluation: {every_steps: 10000, episodes: 1}
checkpoint: {every_steps: 20000}
logging: {every_steps: 2000}
