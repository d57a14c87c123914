# PPO on The King of Fighters '98 through DIAMBRA Arena, with the published settings.
seed_everything: 98
model:
  class_path: lightning_rl.PPO
  init_args:
    gamma: 0.99
    gae_lambda: 0.9
    lr: {start: 1.0e-4, end: 1.0e-5, steps: 4000000}
    clip_range: {start: 0.3, end: 0.15, steps: 4000000}
    entropy_weight: 0.02
    epochs: 3
    image_features: 256
    hidden_sizes: [128, 64, 64]
    value_sizes: [256, 128, 128]
    max_grad_norm: 0.5
    compile: auto
    # The rest keeps to the plain method, without the class's refinements.
    normalize_advantages: true
    normalize_observations: false
    normalize_rewards: false
    normalize_images: false
    average_updates: null
    kl_limit: null
data:
  env:
    id: diambra/kof98umh
    num_envs: 1
    kwargs:
      role: P1
      frame_shape: [128, 128, 1]
      step_ratio: 6
      difficulty: 2
      characters: [Kyo, Benimaru, Chang]
      fighting_style: 1
      show_final: false
      combinations: false
      mock: false
    wrappers:
      - class_path: lightning_rl.OwnAndOpponent
      - class_path: lightning_rl.StageBonus
        init_args: {bonus: 100}
      - class_path: lightning_rl.ScaleReward
        init_args: {divisor: 60}  # Half of the range of health.
      - class_path: lightning_rl.HitLog
      - class_path: lightning_rl.FrameStack
        init_args: {key: frame, depth: 5, dilation: 1, refill_on: [round_done, stage_done, game_done]}
      - class_path: lightning_rl.ActionStack
        init_args: {depth: 8, refill_on: [round_done, stage_done, game_done]}
      - class_path: lightning_rl.ScaleAndOneHot
      - class_path: lightning_rl.FlattenKeys
      - class_path: gymnasium.wrappers.FilterObservation
        init_args:
          filter_keys: [frame, stage, action,
                        own_health, own_character, own_bar_type, own_power_bar, own_special_attacks,
                        opp_health, opp_character, opp_bar_type, opp_power_bar, opp_special_attacks]
  total_steps: 4000000
  steps_per_round: 128  # For each environment: raise it with num_envs.
  batch_size: 128
evaluation: {every_steps: 250000, episodes: 10}
checkpoint: {every_steps: 100000}
trainer: {enable_model_summary: true}
