# PPO with a memory, tuned for POPGym's task of repeating the card from four steps ago.
seed_everything: 0
model:
  class_path: lightning_rl.PPO
  init_args:
    memory: gru
    memory_size: 64
    sequence_length: 16
    gamma: 0.5  # An answer is paid at once, and changes nothing later.
    gae_lambda: 0.5
    lr: {start: 5.0e-3, end: 5.0e-4, steps: 100000}
    epochs: 4
    hidden_sizes: [64]
    normalize_rewards: true
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_advantages: true
    max_grad_norm: 0.5
    center_rewards: false
    average_updates: null
    kl_limit: null
data:
  env: {id: "popgym:popgym-RepeatPreviousEasy-v0", num_envs: 16}
  total_steps: 100000
  steps_per_round: 1024
  batch_size: 256
evaluation: {every_steps: 20000, episodes: 10}
checkpoint: {every_steps: 50000}
