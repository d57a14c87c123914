# SAC with hindsight replay, tuned for FetchReach-v4: 20,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.SAC
  init_args:
    gamma: 0.95
    lr: 1.0e-3
    hidden_sizes: [64, 64]
    target_tau: 0.02
    temperature: 0.05
    normalize_observations: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_rewards: false
    clip_observations: 10.0
    average_updates: null
    epsilon: 0.0
    act_on_mean: false
    critic_smoothing: 0.0
    n_step: 1
data:
  env: {id: "gymnasium_robotics:FetchReach-v4", num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 20000, alpha: 0, hindsight: future}
  total_steps: 20000
  warmup_steps: 1000
  steps_per_round: 8
  updates_per_round: 4
  batch_size: 256
evaluation: {every_steps: 4000, episodes: 10}
checkpoint: {every_steps: 10000}
