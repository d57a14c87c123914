seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    lr: 0.0003
    gae_lambda: 0.0
    clip_range: 0.2
    value_clip_range: null
    value_weight: 0.5
    entropy_weight: 0.01
    normalize_advantages: true
    hidden_sizes:
    - 4
    value_sizes: null
    activation: tanh
    log_std: 0.0
    max_grad_norm: 0.5
    optimizer: adam
    optimizer_kwargs: null
    epochs: 6
    target_kl: null
    normalize_rewards: true
    gamma: 0.99
    n_step: 1
    compile: false
    encoder: null
    channels: auto
    convolutions: null
    image_features: null
    normalize_observations: false
    normalize_images: false
    warm_start: null
data:
  env:
    id: CartPole-v1
    num_envs: 1
    kwargs: {}
    wrappers: []
    workers: 0
    reward_weights: null
  buffer:
    class_path: lightning_rl.RolloutBuffer
    init_args: {}
  total_steps: 192
  total_episodes: null
  warmup_steps: 64
  steps_per_round: 16
  episodes_per_round: null
  updates_per_round: null
  batch_size: 8
  max_updates_per_item: 5
  held_out: false
  test_episodes: 10
logging:
  every_steps: 32
  every_updates: 0
diagnostics:
  every_steps: 0
  plots_every_steps: 0
  horizon: 100
evaluation:
  every_steps: 64
  episodes: 1
  max_episode_steps: null
  video: false
  video_steps: 500
  overlay: true
checkpoint:
  every_steps: 0
  every_seconds: 900.0
  save_replay: true
trainer:
  accelerator: cpu
  devices: 1
  precision: '32-true'
  enable_progress_bar: false
