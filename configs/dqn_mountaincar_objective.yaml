# DQN on one of Mountain Car's three objectives, from four frames, with the car's position added to
# the reward. data.env.reward_weights picks the objective: time, reverse or forward. It is for a GPU.
seed_everything: 0
model:
  class_path: lightning_rl.DQN
  init_args:
    gamma: 0.99
    lr: 1.0e-4
    epsilon: {start: 1.0, end: 0.01, episodes: 500}
    hidden_sizes: [512]
    loss: mse
    double: true
    target_sync_episodes: 5
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    dueling: false
    max_grad_norm: 10.0
    n_step: 1
    normalize_observations: false
    normalize_rewards: false
    average_updates: null
    normalize_layers: false
    longest_hold: 1
data:
  env:
    id: mo-mountaincar-v0
    kwargs: {max_episode_steps: 200, render_mode: rgb_array}
    reward_weights: [1, 0, 0]
    wrappers:
      - class_path: lightning_rl.MountainCar
        init_args: {goal_bonus: 10, position_weight: 1}
      - class_path: gymnasium.wrappers.AddRenderObservation
      - class_path: lightning_rl.Grey
      - class_path: lightning_rl.Resize
        init_args: {size: 84}
      - class_path: lightning_rl.FrameStack
        init_args: {depth: 4}
  buffer:
    class_path: lightning_rl.PrioritizedReplayBuffer
    init_args: {capacity: 100000, alpha: 0.6, beta: 0.4, beta_steps: 400000, normalize_weights: buffer}
  total_episodes: 2000
  warmup_steps: 1000
  steps_per_round: 4
  updates_per_round: 4
  batch_size: 32
evaluation: {every_steps: 20000, episodes: 5}
checkpoint: {every_steps: 20000}
