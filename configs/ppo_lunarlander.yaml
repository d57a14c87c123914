# PPO tuned for LunarLander-v3: 600,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.999
    gae_lambda: 0.98
    lr: {start: 1.5e-3, end: 1.0e-4, steps: 600000}
    entropy_weight: 0.01
    epochs: 4
    normalize_rewards: true
    compile: auto
data:
  env: {id: LunarLander-v3, num_envs: 16}
  total_steps: 600000
  steps_per_round: 4096
  batch_size: 256
evaluation: {every_steps: 100000, episodes: 10}
checkpoint: {every_steps: 100000}
logging: {every_steps: 4096}
