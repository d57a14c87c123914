# Lay it over `ppo` or `sac`. The prices come from `python -m examples.battery.make_prices`.
data:
  env:
    id: examples.battery.env.Battery
    kwargs: {csv: prices_train.csv}
    info_keys: [cycles]
  total_steps: 60000
evaluation:
  every_steps: 5000
  episodes: 20
  env:
    kwargs: {csv: prices_held_out.csv}
