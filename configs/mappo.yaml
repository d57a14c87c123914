# A team in a PettingZoo environment: PPO with a central critic, on the team's reward (Yu et al., 2022).
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    critic_keys: [state]  # The critic sees the whole environment, and each agent acts on its own view.
    gamma: 0.95
    gae_lambda: 0.8
    lr: 1.0e-3
    entropy_weight: 0.005
    hidden_sizes: [128, 128]
    activation: relu
    epochs: 8
data:
  env: {id: mpe/simple_spread-v4}
  agents: {team: true}
  steps_per_round: 3072
  batch_size: 512
  total_steps: 1000000
evaluation:
  every_steps: 50000
