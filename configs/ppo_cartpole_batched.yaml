# PPO on Gymnasium's batched CartPole: 256 rows in one simulator, 1,000,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.99
    gae_lambda: 0.95
    lr: {start: 3.0e-3, end: 0.0, steps: 1000000}
    clip_range: 0.2
    epochs: 4
    normalize_rewards: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_advantages: true
    max_grad_norm: 0.5
    normalize_observations: false
    center_rewards: false
    average_updates: null
    kl_limit: null
data:
  env: {id: CartPole-v1, num_envs: 256, vectorized: true}
  total_steps: 1000000
  steps_per_round: 8192
  batch_size: 2048
logging: {every_steps: 8192}
evaluation: {every_steps: 200000, episodes: 10}
checkpoint: {every_steps: 500000}
