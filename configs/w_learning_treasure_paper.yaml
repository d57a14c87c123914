# Deep W-Networks on Deep Sea Treasure's pixels with the paper's own settings, apart from its
# batch norm. It is for a GPU.
seed_everything: 0
model:
  class_path: lightning_rl.WLearning
  init_args:
    gamma: 0.9
    lr: 1.0e-3
    optimizer: rmsprop
    epsilon: {start: 0.95, end: 0.25, steps: 266, shape: exponential}  # Times 0.995 per step.
    w_epsilon: {start: 0.99, end: 0.01, steps: 9188, shape: exponential}  # Times 0.9995 per step.
    w_target: paper
    w_start_steps: 2048
    convolutions: [[16, 5, 2], [32, 5, 2], [32, 5, 2]]
    hidden_sizes: []
    loss: mse
    max_grad_norm: null
    double: true
    dueling: true
    target_tau: 1.0e-3
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    tie_share: 0.0
    normalize_observations: false
    normalize_rewards: false
    average_updates: null
    normalize_layers: false
data:
  env:
    id: deep-sea-treasure-concave-v0
    num_envs: 1
    kwargs: {max_episode_steps: 50, render_mode: rgb_array}
    wrappers:
      - class_path: gymnasium.wrappers.AddRenderObservation
      - class_path: lightning_rl.Resize
        init_args: {size: 84}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 1000000000, normalize_weights: buffer}  # Beta stays.
  total_episodes: 5000
  warmup_steps: 1024
  steps_per_round: 1
  updates_per_round: 1
  batch_size: 1024
evaluation: {every_steps: 5000, episodes: 1}  # Every greedy episode is the same.
checkpoint: {every_steps: 10000}
