# On top of `iql`. `python -m examples.tank.plant tank.csv` writes the log.
model:
  init_args:
    limits: {overheat: 2}  # Minutes in a batch, on average.
data:
  dataset: tank.csv
  columns:
    observations: [temperature, flow, tariff]
    actions: [valve]
    reward: profit
    episode: batch
    time: time
