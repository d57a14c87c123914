# QMIX with prioritized replay, for any PettingZoo team whose agents act at once, with Discrete actions.
seed_everything: 0
model:
  class_path: lightning_rl.QMIX
  init_args:  # The class's defaults. --print_config shows them all.
    gamma: 0.9
    lr: 1.0e-3
    epsilon: {start: 1.0, end: 0.05, steps: 50000}
    hidden_sizes: [128, 128]
data:
  env: {id: mpe/simple_spread-v4}
  agents: {team: true}
  total_steps: 700000
