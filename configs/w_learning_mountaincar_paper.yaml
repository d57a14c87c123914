# Deep W-Networks on Mountain Car with the paper's own settings. It takes many hours on a CPU.
seed_everything: 0
model:
  class_path: lightning_rl.WLearning
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    epsilon: {start: 0.95, end: 0.1, steps: 449, shape: exponential}  # Times 0.995 per step.
    w_epsilon: {start: 0.99, end: 0.1, steps: 4584, shape: exponential}  # Times 0.9995 per step.
    w_target: paper
    w_start_steps: 2048
    hidden_sizes: [128, 128, 256]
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
    id: mo-mountaincar-v0
    num_envs: 1
    kwargs: {max_episode_steps: 2000}
    wrappers:
      - class_path: lightning_rl.MountainCar
        init_args: {start: -0.5, goal_reward: [100, 100, 0]}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 10000, alpha: 0.6, beta: 0.4, beta_steps: 1000000000, normalize_weights: buffer}  # Beta stays.
  total_episodes: 2500
  warmup_steps: 1024
  steps_per_round: 1
  updates_per_round: 1
  batch_size: 1024
evaluation: {every_steps: 50000, episodes: 1}  # From a fixed start, every greedy episode is the same.
checkpoint: {every_steps: 50000}
logging: {every_steps: 2000}
