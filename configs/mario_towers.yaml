# The three-tower network, at a quarter of its width, on mario_light's task. Needs Python 3.13.
seed_everything: 0
model:
  class_path: lightning_rl.BranchingDQN
  init_args:
    gamma: 0.95
    n_step: 5
    lr: {start: 5.0e-4, end: 2.0e-5, steps: 320000}
    epsilon: {start: 0.12, end: 0.002, steps: 200000, shape: exponential}
    joint_loss: true
    advantage_learning: 0.5
    encoder:
      class_path: lightning_rl.ThreeTowers
      init_args:
        width: 0.25
        light_stem: true
        transformer: true
        window: [0.6, 0.1, 0.35]  # Mario, and the ground ahead of him.
    hidden_sizes: []
    double: true
    dueling: true
    target_sync_steps: 500
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    loss: huber
    max_grad_norm: 10.0
    normalize_rewards: false
    average_updates: null
    correct_returns: false
    normalize_layers: false
data:
  env:
    id: SuperMarioBros-1-1-v0
    num_envs: 8
    wrappers:
      - class_path: lightning_rl.NoopStart
        init_args: {max_noops: 30}
      - class_path: lightning_rl.Mario
        init_args: {frames: 5, ending_steps: 7}
      - class_path: gymnasium.wrappers.TimeLimit
        init_args: {max_episode_steps: 1000}
      - class_path: lightning_rl.StallLimit  # Less time is spent stuck at a pipe.
        init_args: {metric: x_position, steps: 50}
        training_only: true
      - class_path: lightning_rl.ScaleReward  # Or the Huber loss would play a death's cost down.
        init_args: {divisor: 10}
      - class_path: lightning_rl.Crop
        init_args: {top: 32, bottom: 16, left: 48, right: 16}
      - class_path: lightning_rl.Grey  # In the usual grey, Mario and his enemies match the sky.
        init_args: {weights: [-0.3, 0.5, 0.6]}
      - class_path: lightning_rl.Resize
        init_args: {size: 48}
      - class_path: lightning_rl.CopyObservation
        init_args: {keys: [frame, history]}
      - class_path: lightning_rl.Resize
        init_args: {key: history, size: 24}
      - class_path: lightning_rl.FrameStack
        init_args: {key: history, depth: 4}
      - class_path: lightning_rl.ActionStack
        init_args: {depth: 4, padding: zeros}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 150000, alpha: 0.5, beta: 0.4, beta_steps: 60000, normalize_weights: batch}
  total_steps: 320000
  warmup_steps: 1500
  steps_per_round: 32
  updates_per_round: 6
  batch_size: 32
evaluation: {every_steps: 50000, episodes: 3, max_episode_steps: 600}
checkpoint: {every_steps: 25000}
logging: {every_steps: 1000}
diagnostics: {every_steps: 1000, plots_every_steps: 20000}
