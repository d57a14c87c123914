# Goes on top of the `ppo` config.
data:
  env: {id: examples.batched_env.Docking, num_envs: 64, vectorized: true}
  total_steps: 100000
  steps_per_round: 2048
  batch_size: 512
model:
  init_args: {lr: 2.0e-3, gamma: 0.95}
evaluation: {every_steps: 25000, episodes: 64}
