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
    lr: 0.001
    epsilon:
      start: 1.0
      end: 0.05
      steps: 10000
    hidden_sizes:
    - 4
    double: true
    dueling: false
    target_sync_steps: 250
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
    id: catch/0
    num_envs: 2
    kwargs: {}
    wrappers: []
    workers: 0
    reward_weights: null
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args:
      capacity: 128
      alpha: 0.6
      beta: 0.4
      beta_steps: 25000
      prioritization: proportional
      epsilon: 1.0e-08
      initial_priority: 1.0
      clip_errors: false
      stratified: true
      normalize_weights: batch
      gamma: null
      n_step: null
      seed: null
  total_steps: 160
  total_episodes: null
  warmup_steps: 64
  steps_per_round: 32
  episodes_per_round: null
  updates_per_round: 8
  batch_size: 64
  max_updates_per_item: 32
  held_out: false
  test_episodes: 10
logging:
  every_steps: 500
  every_updates: 0
diagnostics:
  every_steps: 64
  plots_every_steps: 0
  horizon: 100
evaluation:
  every_steps: 5000
  episodes: 1
  max_episode_steps: null
  video: false
  video_steps: 500
  overlay: true
checkpoint:
  every_steps: 10000
  every_seconds: 900.0
  save_replay: true
trainer:
  accelerator: auto
  devices: 1
  precision: '32-true'
