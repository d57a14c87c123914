seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    separate_streams: false
    noisy: false
    noisy_sigma: 0.5
    distributional: false
    atoms: 51
    value_range:
    - -10.0
    - 10.0
    quantiles: null
    munchausen: 0.0
    munchausen_temperature: 0.03
    burn_in: 2
    memory: lstm
    memory_size: 8
    sequence_length: 4
    lr: 0.001
    hidden_sizes:
    - 4
    double: true
    dueling: false
    target_sync_steps: 16
    target_sync_episodes: null
    target_tau: null
    loss: huber
    max_grad_norm: 10.0
    max_grad_value: null
    optimizer: adam
    optimizer_kwargs: null
    epsilon:
      start: 1.0
      end: 0.3
      steps: 600
      shape: linear
    gamma: 0.99
    n_step: 1
    compile: false
    encoder: null
    channels: auto
    convolutions: null
    image_features: null
    normalize_observations: false
    normalize_rewards: false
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
    vectorized: false
    action_range: null
    find_masks: null
    max_restarts: 0
    step_timeout: null
    info_keys: []
    names: null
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
      compress: true
      hindsight: null
      hindsight_share: 0.8
  total_steps: 96
  total_episodes: null
  warmup_steps: 64
  steps_per_round: 16
  episodes_per_round: null
  updates_per_round: 2
  batch_size: 4
  max_updates_per_item: 32
  held_out: false
  test_episodes: 10
  dataset: null
  dataset_share: null
  total_updates: null
  observation_space: null
  action_space: null
logging:
  every_steps: 500
  every_updates: 0
  metrics: null
diagnostics:
  every_steps: 0
  plots_every_steps: 0
  horizon: 100
evaluation:
  every_steps: 0
  episodes: 10
  max_episode_steps: null
  video: false
  video_steps: 500
  overlay: true
  metrics: null
  env: null
  stop_at: null
checkpoint:
  every_steps: 10000
  every_seconds: 900.0
  save_replay: true
  win_return: null
trainer:
  accelerator: cpu
  devices: 1
  precision: '32-true'
  enable_progress_bar: false
