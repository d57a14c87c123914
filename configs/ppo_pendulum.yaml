# PPO tuned for Pendulum-v1: 150,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.92
    gae_lambda: 0.9
    lr: {start: 2.0e-3, end: 2.0e-4, steps: 150000}
    epochs: 8
    log_std: -0.5
    normalize_rewards: true
    compile: auto
data:
  env: {id: Pendulum-v1, num_envs: 8}
  total_steps: 150000
  steps_per_round: 2048
  batch_size: 256
evaluation: {every_steps: 25000, episodes: 10}
checkpoint: {every_steps: 50000}
