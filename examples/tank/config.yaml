# On top of `iql`. `python -m examples.tank.plant tank.csv` writes the log.
data:
  dataset: tank.csv
  columns:
    observations: [temperature, flow, tariff]
    actions: [valve]
    reward: profit
    episode: batch
    time: time
