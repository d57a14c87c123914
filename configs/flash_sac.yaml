# FlashSAC at a size for CPUs, for any environment with Box actions.
seed_everything: 0
model:
  class_path: lightning_rl.FlashSAC
  init_args:
    gamma: 0.99
    lr: {start: 3.0e-3, end: 3.0e-4, steps: 100000}
    actor_width: 32
    critic_width: 64
    blocks: 1
    target_tau: 0.01
    compile: auto
data:
  env: {id: Pendulum-v1, num_envs: 1}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0}
  total_steps: 100000
  warmup_steps: 2000
  steps_per_round: 8
  updates_per_round: 8
  batch_size: 128
evaluation: {every_steps: 5000, episodes: 10}
checkpoint: {every_steps: 25000}
