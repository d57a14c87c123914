"""From the steps that were drawn to what a loss learns from."""
