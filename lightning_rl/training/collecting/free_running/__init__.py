"""Collecting without lockstep, in this process, in workers or on a Ray cluster."""
