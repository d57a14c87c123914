# A team in a PettingZoo environment: PPO with a central critic, on the team's reward (Yu et al., 2022).
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    critic_keys: [state]  # The critic sees the whole environment, and each agent acts on its own view.
    roles: 8  # Agents that are all alike are slow to divide the work.
    gamma: 0.9
    gae_lambda: 0.3  # What follows an action is mostly the others' doing, so trust the critic.
    lr: 2.0e-3
    kl_limit: null
    entropy_weight: 0.02
    hidden_sizes: [128, 128]
    activation: relu
    epochs: 4
data:
  env: {id: mpe/simple_spread-v4, num_envs: 32}
  agents: {team: true}
  steps_per_round: 1536
  total_steps: 1200000
evaluation:
  every_steps: 100000
