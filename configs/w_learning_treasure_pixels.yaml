# Deep W-Networks on concave Deep Sea Treasure, from pixels.
seed_everything: 0
model:
  class_path: lightning_rl.WLearning
  init_args:
    gamma: 0.9
    lr: {start: 2.0e-3, end: 3.0e-4, steps: 200000}
    epsilon: {start: 1.0, end: 0.25, steps: 200000}
    w_epsilon: {start: 1.0, end: 0.05, steps: 50000}
    w_start_steps: 10000
    convolutions: [[16, 4, 4]]  # One place for each cell.
    normalize_images: true
    hidden_sizes: [64]
    loss: mse
    double: true
    dueling: true
    target_sync_steps: 1000
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    tie_share: 0.0
    max_grad_norm: 10.0
    normalize_rewards: false
    clip_observations: 10.0
    average_updates: null
    normalize_layers: false
data:
  env:
    id: deep-sea-treasure-concave-v0
    num_envs: 32
    kwargs: {render_mode: rgb_array}
    wrappers:
      - class_path: gymnasium.wrappers.AddRenderObservation
      - class_path: lightning_rl.Resize
        init_args: {size: [44, 52]}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 6000, normalize_weights: batch}
  total_steps: 200000
  warmup_steps: 2000
  steps_per_round: 256
  updates_per_round: 8
  batch_size: 128
evaluation: {every_steps: 10000, episodes: 1}  # Every greedy episode is the same.
checkpoint: {every_steps: 50000}
logging: {every_steps: 2000}
