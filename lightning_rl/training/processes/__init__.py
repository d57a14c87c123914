"""The process around a run: signals, threads and child ranks."""
