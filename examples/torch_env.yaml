# Goes on top of `ppo`. On a GPU, add: --trainer.accelerator gpu --data.env.kwargs.device cuda
data:
  env: {id: examples.torch_env.CartPoles, num_envs: 4096, vectorized: true}
  total_steps: 2000000
  steps_per_round: 131072
  batch_size: 4096
model:
  init_args: {gamma: 0.98, epochs: 4}
evaluation: {every_steps: 500000, episodes: 64}
