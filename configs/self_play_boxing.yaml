# Atari Boxing for two players, learned against itself and its earlier copies alone.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.95
    gae_lambda: 0.8
    entropy_weight: 0.02
    epochs: 4
    hidden_sizes: [128, 128]
    activation: relu
data:
  env: {id: boxing_duel, num_envs: 16}
  agents: {pool_share: 0.5, pool_every_steps: 100000, pool_size: 4}
  steps_per_round: 2048
  total_steps: 800000
evaluation: {every_steps: 400000, episodes: 1}
