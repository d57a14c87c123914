# Goes on top of the `dqn_cartpole` config.
model:
  init_args:
    encoder:
      class_path: examples.custom_network.ResidualEncoder
      init_args: {width: 64}
    hidden_sizes: [64]
