# Rainbow tuned to beat Pong from pixels on a CPU: the field alone, at 40x40, and a small network.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    n_step: 5
    lr: {start: 1.0e-3, end: 2.0e-4, steps: 400000}
    optimizer_kwargs: {eps: 1.5e-4}
    epsilon: {start: 1.0, end: 0.0, steps: 20000}
    convolutions: [[16, 4, 2], [32, 3, 2], [32, 3, 2]]
    normalize_images: true
    hidden_sizes: [256]
    double: true
    dueling: true
    noisy: true
    noisy_sigma: 0.1
    distributional: true
    atoms: 31
    value_range: [-3.0, 3.0]
    target_sync_steps: 2000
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
  env:
    id: ALE/Pong-v5
    num_envs: 16
    kwargs: {obs_type: grayscale}
    wrappers:
      - class_path: lightning_rl.Atari
        init_args: {crop: [34, 16, 0, 0], size: 40}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 200000, alpha: 0.5, beta: 0.4, beta_steps: 50000, normalize_weights: batch}
  total_steps: 400000
  warmup_steps: 10000
  steps_per_round: 64
  updates_per_round: 8
  batch_size: 64
evaluation: {every_steps: 50000, episodes: 3}
checkpoint: {every_steps: 50000}
logging: {every_steps: 2000}
