# Rainbow for MinAtar's 10x10 games: 1,000,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    n_step: 8
    lr: {start: 1.5e-3, end: 1.0e-4, steps: 1000000}
    optimizer_kwargs: {eps: 1.5e-4}
    epsilon: {start: 0.02, end: 0.0, steps: 300000}
    normalize_images: true
    hidden_sizes: [128]
    double: true
    dueling: true
    noisy: true
    noisy_sigma: 0.5
    distributional: true
    atoms: 25
    value_range: [0.0, 12.0]
    target_sync_steps: 1000
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    max_grad_norm: 10.0
    normalize_rewards: false
    clip_observations: 10.0
    average_updates: null
    correct_returns: false
    normalize_layers: false
    longest_hold: 1
    act_on_mean: false
data:
  env: {id: MinAtar/Breakout-v1, num_envs: 64}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.5, beta: 0.4, beta_steps: 30000, normalize_weights: batch}
  total_steps: 1000000
  warmup_steps: 5000
  steps_per_round: 256
  updates_per_round: 8
  batch_size: 64
evaluation: {every_steps: 100000, episodes: 10, max_episode_steps: 10000}
checkpoint: {every_steps: 100000}
logging: {every_steps: 5000}
