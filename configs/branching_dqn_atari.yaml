# Mario's agent, at a quarter of its width, on an Atari game's direction and fire button.
seed_everything: 0
model:
  class_path: lightning_rl.BranchingDQN
  init_args:
    gamma: 0.97
    n_step: 3
    lr: 5.0e-4
    epsilon: {start: 0.8, end: 0.05, steps: 50000}
    encoder: {class_path: lightning_rl.ThreeTowers, init_args: {width: 0.25}}
    hidden_sizes: []
    target_sync_steps: 1000
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    loss: huber
    max_grad_norm: 10.0
    normalize_rewards: false
    average_updates: null
    correct_returns: false
    normalize_layers: false
    joint_loss: false
data:
  env:
    id: ALE/Boxing-v5
    num_envs: 4
    kwargs: {obs_type: grayscale, full_action_space: true}
    wrappers:
      - class_path: lightning_rl.Atari
        init_args: {size: 64, stack: null}
      - class_path: lightning_rl.Joystick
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
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 60000, normalize_weights: batch}
  held_out: true
  total_steps: 500000
  warmup_steps: 1000
  steps_per_round: 32
  updates_per_round: 4
  batch_size: 32
diagnostics: {every_steps: 1000, plots_every_steps: 25000}
evaluation: {every_steps: 50000, episodes: 3, video: true}
checkpoint: {every_steps: 25000}
