# Goes on top of the `dqn` config.
data:
  env:
    id: examples.custom_env.Maze
    kwargs: {size: 5}
    wrappers:
      - class_path: gymnasium.wrappers.TimeLimit
        init_args: {max_episode_steps: 50}
  total_steps: 10000
model:
  init_args:
    epsilon:
      steps: ${data.total_steps}
evaluation: {every_steps: 2000}
