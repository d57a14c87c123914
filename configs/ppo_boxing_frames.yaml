# PPO on Atari Boxing from the frames alone, with a (move, attack) action.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.95
    gae_lambda: 0.8
    lr: {start: 1.0e-3, end: 5.0e-5, steps: 800000}
    clip_range: 0.2
    entropy_weight: 0.01
    epochs: 3
    convolutions: [[16, 4, 2], [32, 3, 2]]
    image_features: 128
    hidden_sizes: [128]
    activation: relu
    normalize_images: true
    normalize_rewards: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_advantages: true
    max_grad_norm: 0.5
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
        init_args: {crop: [30, 30, 24, 24], size: 40, stack: 2, life_loss: false, clip_rewards: false}
      - class_path: lightning_rl.Joystick
  total_steps: 800000
  steps_per_round: 2048
  batch_size: 256
evaluation: {every_steps: 400000, episodes: 4}
checkpoint: {every_steps: 50000}
logging: {every_steps: 4096}
