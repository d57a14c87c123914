# PPO against itself and its earlier copies, for any PettingZoo or OpenSpiel game of two sides.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    # As in magnetic mirror descent: short steps, and a strong pull towards uniform play. Without
    # that pull, best responses chase each other in a circle.
    entropy_weight: {start: 0.2, end: 0.02, steps: 1000000, shape: exponential}
    normalize_advantages: false  # Or the pull would fade as more of the games are drawn.
    gamma: 0.995
    epochs: 2
    gae_lambda: 0.9
    hidden_sizes: [128, 128]
    activation: relu
data:
  env: {id: classic/tictactoe-v3, num_envs: 32}
  agents: {pool_share: 0.2}
  steps_per_round: 2048
  total_steps: 200000
evaluation: {every_steps: 100000}
