"""Simulators that are a batch without being a Gymnasium `VectorEnv`, made into one."""
