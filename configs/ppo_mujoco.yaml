# PPO for MuJoCo's locomotion tasks: 1,000,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.99
    gae_lambda: 0.95
    lr: {start: 5.0e-4, end: 0.0, steps: 1000000}
    clip_range: 0.2
    epochs: 10
    hidden_sizes: [64, 64]
    log_std: -0.7
    normalize_observations: true
    normalize_rewards: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_advantages: true
    max_grad_norm: 0.5
    clip_observations: 10.0
    center_rewards: false
    average_updates: null
    kl_limit: null
data:
  env: {id: HalfCheetah-v5, num_envs: 8}
  total_steps: 1000000
  steps_per_round: 2048
  batch_size: 128
evaluation: {every_steps: 100000, episodes: 5}
checkpoint: {every_steps: 250000}
logging: {every_steps: 10000}
