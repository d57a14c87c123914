seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    lr: 0.001
    epsilon:
      start: 1.0
      end: 0.05
      steps: 10000
      shape: linear
    hidden_sizes:
    - 8
    double: true
    dueling: false
    target_sync_steps: 250
    target_tau: null
    loss: huber
    max_grad_norm: 10.0
    optimizer: adam
    optimizer_kwargs: null
    gamma: 0.99
    n_step: 3
    compile: false
    encoder: null
    channels: auto
    normalize_observations: true
    warm_start: null
data:
  env:
    id: CartPole-v1
    num_envs: 2
    kwargs: {}
    wrappers:
    - class_path: gymnasium.wrappers.NormalizeReward
    workers: 0
    reward_weights: null
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args:
      capacity: 256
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
  total_steps: 400
  warmup_steps: 100
  steps_per_round: 32
  updates_per_round: 8
  batch_size: 16
  max_updates_per_item: 4
  test_episodes: 10
logging:
  every_steps: 100
evaluation:
  every_steps: 100
  episodes: 1
  max_episode_steps: null
checkpoint:
  every_steps: 10000
  every_seconds: 900.0
  save_replay: true
trainer:
  accelerator: cpu
  devices: 1
  precision: '32-true'
  enable_progress_bar: false
