# Behaviour cloning of logged steps, for any actions. Give data.dataset, and data.env.id or the spaces.
seed_everything: 0
model:
  class_path: lightning_rl.BehaviorCloning
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [128, 128]
    target_tau: 0.01
    normalize_observations: auto
    normalize_rewards: true
    compile: auto
data:
  total_updates: 20000
  batch_size: 256
evaluation: {every_steps: 5000, episodes: 10}
checkpoint: {every_steps: 25000}
