# PPO tuned for CartPole-v1: 100,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.99
    gae_lambda: 0.95
    lr: {start: 1.0e-3, end: 0.0, steps: 100000}
    clip_range: 0.2
    epochs: 10
    normalize_rewards: true
    compile: auto
data:
  env: {id: CartPole-v1, num_envs: 8}
  total_steps: 99840  # The last whole rollout within 100,000 steps.
  steps_per_round: 512
  batch_size: 256
evaluation: {every_steps: 20000, episodes: 10}
checkpoint: {every_steps: 50000}
