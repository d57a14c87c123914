# Bootstrapped DQN with randomized priors on bsuite's deep sea: the yardstick for pin_deep_sea.
# These are the settings of bsuite's own agent, without its brief epsilon.
seed_everything: 0
model:
  class_path: lightning_rl.BootstrappedDQN
  init_args:
    gamma: 0.99
    lr: 1.0e-3
    members: 20
    prior_scale: 3
    mask_chance: 0.5
    hidden_sizes: [50, 50]
    double: false
    loss: mse
    max_grad_norm: null
    target_sync_steps: 1  # After every round.
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    n_step: 1
    normalize_rewards: false
    average_updates: null
    normalize_layers: false
data:
  env:
    id: deep_sea/0
    wrappers: [{class_path: lightning_rl.OneHotIndex}]
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 10000, alpha: 0.0}
  total_episodes: 10000
  warmup_steps: 0
  steps_per_round: 4
  updates_per_round: 4
  batch_size: 128
evaluation: {every_steps: 2000, episodes: 1}
checkpoint: {every_steps: 50000}
