# Behaviour cloning of logged steps, for any actions. Give data.dataset, and data.env.id or the spaces.
seed_everything: 0
model:
  class_path: lightning_rl.BehaviorCloning
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.99
    lr: 1.0e-3
    hidden_sizes: [128, 128]
data:
  total_updates: 20000
