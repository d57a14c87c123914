# DQN as in Mnih et al. (2015), for any Atari game: 50 million steps, which wants a GPU.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 2.5e-4
    optimizer: rmsprop
    # The paper adds 0.01 inside the root and sums over the minibatch. This is the nearest in torch.
    optimizer_kwargs: {alpha: 0.95, eps: 3.125e-3, centered: true}
    max_grad_norm: null
    epsilon: {start: 1.0, end: 0.1, steps: 1000000}
    hidden_sizes: [512]
    double: false
    target_sync_steps: 40000  # 10,000 updates.
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    loss: huber
    n_step: 1
    normalize_rewards: false
    normalize_images: false
    average_updates: null
    normalize_layers: false
    longest_hold: 1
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
    init_args: {capacity: 1000000, alpha: 0.0}
  total_steps: 50000000
  warmup_steps: 50000
  steps_per_round: 32
  updates_per_round: 8
  batch_size: 32
evaluation: {every_steps: 250000, episodes: 10, video: true}
checkpoint: {every_steps: 1000000, every_seconds: 3600}
logging: {every_steps: 10000}
