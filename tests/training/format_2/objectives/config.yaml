seed_everything: 0
model:
  class_path: lightning_rl.WLearning
  init_args:
    dueling: true
    explore_steps: 2
    w_epsilon:
      start: 1.0
      end: 0.1
      steps: 10000
      shape: linear
    w_target: max_q
    w_start_steps: 100
    w_lr: null
    w_hidden_sizes: null
    train_w: true
    pretrained: null
    lr: 0.001
    epsilon:
      start: 1.0
      end: 0.3
      steps: 600
      shape: linear
    hidden_sizes:
    - 4
    double: true
    target_sync_steps: 16
    target_tau: null
    loss: huber
    max_grad_norm: 10.0
    max_grad_value: null
    optimizer: adam
    optimizer_kwargs: null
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
    id: tests.support.tiny_envs:TwoGoalCartPole-v0
    num_envs: 1
    kwargs: {}
    wrappers: []
    workers: 0
    reward_weights: null
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args:
      capacity: 80
      alpha: 0.6
      beta: 0.4
      beta_steps: 10000
      prioritization: proportional
      epsilon: 1.0e-08
      initial_priority: 1.0
      clip_errors: false
      stratified: true
      normalize_weights: buffer
      gamma: null
      n_step: null
      seed: null
  total_steps: 192
  total_episodes: null
  warmup_steps: 64
  steps_per_round: 16
  episodes_per_round: null
  updates_per_round: 8
  batch_size: 4
  max_updates_per_item: 32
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
