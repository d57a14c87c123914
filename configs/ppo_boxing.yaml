# PPO on Atari Boxing as a fighting game: a frame, both boxers' variables, and (move, attack).
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.95
    gae_lambda: 0.8
    lr: {start: 1.0e-3, end: 5.0e-5, steps: 800000}
    clip_range: 0.2
    entropy_weight: 0.01
    epochs: 6  # The emulator takes most of the time, so more passes cost little.
    convolutions: [[8, 4, 4], [16, 3, 2]]
    image_features: 32
    hidden_sizes: [256, 128]
    activation: relu
    value_sizes: [256, 128]
    normalize_observations: true
    normalize_rewards: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_advantages: true
    max_grad_norm: 0.5
    normalize_images: false
    clip_observations: 10.0
    center_rewards: false
    average_updates: null
    kl_limit: null
data:
  env:
    id: ALE/Boxing-v5
    num_envs: 16
    kwargs: {obs_type: grayscale}
    wrappers:
      - class_path: lightning_rl.Atari
        init_args: {crop: [30, 30, 24, 24], size: 40, stack: null, life_loss: false, clip_rewards: false}
      - class_path: lightning_rl.Joystick
      - class_path: lightning_rl.Boxing
        init_args: {gaps: true}
      - class_path: lightning_rl.OwnAndOpponent
      - class_path: lightning_rl.ScaleReward
        init_args: {divisor: 2}
      - class_path: lightning_rl.HitLog
        init_args: {variables: [score, x, y]}
      - class_path: lightning_rl.FrameStack
        init_args: {key: frame, depth: 2}
      - class_path: lightning_rl.ActionStack
        init_args: {depth: 4}
      - class_path: lightning_rl.FlattenKeys
      - class_path: gymnasium.wrappers.FilterObservation
        init_args: {filter_keys: [frame, action, own_x, own_y, own_side, opp_x, opp_y, gap_x, gap_y]}
      - class_path: lightning_rl.ScaleAndOneHot
  total_steps: 800000
  steps_per_round: 2048
  batch_size: 256
evaluation: {every_steps: 400000, episodes: 4}
checkpoint: {every_steps: 50000}
logging: {every_steps: 4096}
