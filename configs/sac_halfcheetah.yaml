# Soft actor-critic on HalfCheetah-v5, with the paper's networks and pace: 1,000,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.SAC
  init_args:
    gamma: 0.99
    n_step: 1
    lr: 3.0e-4
    hidden_sizes: [256, 256]
    target_tau: 0.005
    temperature: 1.0
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_observations: false
    normalize_rewards: false
    average_updates: null
    epsilon: 0.0
    act_on_mean: false
    critic_smoothing: 0.0
data:
  env: {id: HalfCheetah-v5, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 1000000, alpha: 0.4, beta: 0.4, beta_steps: 1000000, normalize_weights: batch}
  total_steps: 1000000
  warmup_steps: 10000
  steps_per_round: 8
  updates_per_round: 8
  batch_size: 256
evaluation: {every_steps: 20000, episodes: 10}
checkpoint: {every_steps: 100000}
