# Rainbow as in Hessel et al. (2018), for any Atari game: 50 million steps, which wants a GPU.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    n_step: 3
    lr: 6.25e-5
    optimizer_kwargs: {eps: 1.5e-4}
    epsilon: 0.0
    hidden_sizes: [512]
    double: true
    dueling: true
    separate_streams: true
    noisy: true
    noisy_sigma: 0.5
    distributional: true
    atoms: 51
    value_range: [-10.0, 10.0]
    target_sync_steps: 8000
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    max_grad_norm: 10.0
    normalize_rewards: false
    normalize_images: false
    average_updates: null
    correct_returns: false
    normalize_layers: false
    longest_hold: 1
    act_on_mean: false
data:
  env:
    id: ALE/Pong-v5
    num_envs: 8
    kwargs: {obs_type: grayscale}
    wrappers:
      - class_path: lightning_rl.Atari
        init_args: {}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 1000000, alpha: 0.5, beta: 0.4, beta_steps: 12500000, normalize_weights: batch}
  total_steps: 50000000
  warmup_steps: 20000
  steps_per_round: 32
  updates_per_round: 8
  batch_size: 32
evaluation: {every_steps: 250000, episodes: 10, video: true}
checkpoint: {every_steps: 1000000, every_seconds: 3600}
logging: {every_steps: 10000}
