# Soft actor-critic tuned for Pendulum-v1: 20,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.SAC
  init_args:
    gamma: 0.98
    n_step: 3
    lr: 2.0e-3
    hidden_sizes: [64, 64]
    target_tau: 0.02
    temperature: 0.2
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_observations: false
    normalize_rewards: false
    average_updates: null
    epsilon: 0.0
    act_on_mean: false
    critic_smoothing: 0.0
    correct_returns: false
data:
  env: {id: Pendulum-v1, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 20000, alpha: 0.4, beta: 0.4, beta_steps: 20000, normalize_weights: batch}
  total_steps: 20000
  warmup_steps: 1000
  steps_per_round: 8
  updates_per_round: 4
  batch_size: 128
evaluation: {every_steps: 2000, episodes: 10}
checkpoint: {every_steps: 10000}
