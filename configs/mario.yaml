# Branching DQN on Super Mario Bros. with the published network and settings. Needs Python 3.13.
seed_everything: 43
model:
  class_path: lightning_rl.BranchingDQN
  init_args:
    gamma: 0.9
    lr: 1.0e-3
    optimizer_kwargs: {weight_decay: 1.0e-6}
    max_grad_norm: null
    max_grad_value: 10
    epsilon: {start: 0.8, end: 0.1, steps: 400000}
    encoder: {class_path: lightning_rl.ThreeTowers}
    hidden_sizes: []  # The encoder ends in the layer of 512.
    double: false
    loss: mse
    value_clip: 100
    activity_penalty: 1.0e-8
    target_sync_steps: 10000
    vae: false
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    n_step: 1
    normalize_rewards: false
    average_updates: null
    normalize_layers: false
    joint_loss: false
data:
  env:
    id: SuperMarioBros-1-1-v0
    num_envs: 1
    wrappers:
      - class_path: lightning_rl.RandomStart
        training_only: true
        init_args:
          starts:  # To x = 40, 636 and 1,407, as [controller byte, frames]: 130 runs and 131 jumps.
            - []
            - [[130, 40], [131, 40], [130, 12], [131, 40], [130, 40], [131, 40], [130, 40], [131, 40]]
            - [[130, 40], [131, 40], [130, 12], [131, 40], [130, 40], [131, 40], [130, 25], [131, 40],
               [130, 40], [131, 40], [130, 40], [131, 40], [130, 40], [131, 40], [130, 40], [131, 40]]
      - class_path: lightning_rl.NoopStart
        init_args: {max_noops: 30}
      - class_path: lightning_rl.Mario
        init_args: {frames: 5}
      - class_path: gymnasium.wrappers.TimeLimit
        init_args: {max_episode_steps: 1000}
      - class_path: lightning_rl.Crop
        init_args: {top: 30}
      - class_path: lightning_rl.Grey
        init_args: {weights: [0.21, 0.72, 0.07]}
      - class_path: lightning_rl.Resize
        init_args: {size: 64}
      - class_path: lightning_rl.CopyObservation
        init_args: {keys: [frame, history]}
      - class_path: lightning_rl.Resize
        init_args: {key: history, size: 32}
      - class_path: lightning_rl.FrameStack
        init_args: {key: history, depth: 4, padding: zeros}
      - class_path: lightning_rl.ActionStack
        init_args: {depth: 4, padding: zeros}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 130000, alpha: 0.0}
  held_out: true
  total_steps: 500000
  warmup_steps: 100
  steps_per_round: 5000
  updates_per_round: 3500
  max_updates_per_item: 70
  batch_size: 16
logging: {every_steps: 5000, every_updates: 70}
diagnostics: {every_steps: 1000, plots_every_steps: 5000}
evaluation: {every_steps: 10000, episodes: 3, video: true}
checkpoint: {every_steps: 10000}
trainer: {enable_model_summary: true}
