# FlashSAC at its published size, on HalfCheetah-v5: 1,000,000 steps. It needs a GPU to be practical.
seed_everything: 0
model:
  class_path: lightning_rl.FlashSAC
  init_args:
    gamma: 0.99
    lr: {start: 3.0e-4, end: 1.5e-4, steps: 1000000}  # The authors' falls on a cosine.
    actor_width: 128
    critic_width: 256
    blocks: 2
    target_tau: 0.01
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_observations: false
    average_updates: null
data:
  env: {id: HalfCheetah-v5, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 1000000, alpha: 0}
  total_steps: 1000000
  warmup_steps: 10000
  steps_per_round: 8
  updates_per_round: 8
  batch_size: 512
evaluation: {every_steps: 20000, episodes: 10}
checkpoint: {every_steps: 100000}
