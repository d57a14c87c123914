# PQN for MinAtar's 10x10 games, as in its paper: no sticky actions, and at most 1,000 steps. 5,000,000 steps.
seed_everything: 0
model:
  class_path: lightning_rl.PQN
  init_args:
    gamma: 0.99
    q_lambda: 0.65
    lr: {start: 5.0e-4, end: 0.0, steps: 5000000}
    epsilon: {start: 1.0, end: 0.05, steps: 500000}
    epochs: 2
    hidden_sizes: [128]
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    max_grad_norm: 10.0
    normalize_rewards: false
    normalize_images: false
    average_updates: null
    correct_returns: false
    spike_inputs: false
data:
  env:
    id: MinAtar/Asterix-v1
    num_envs: 128
    kwargs: {sticky_action_prob: 0.0, max_episode_steps: 1000}
  total_steps: 5000000
  steps_per_round: 4096
  batch_size: 128
evaluation: {every_steps: 500000, episodes: 16}
checkpoint: {every_steps: 500000}
logging: {every_steps: 50000}
