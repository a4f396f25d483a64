"""Sweeps: one experiment, simulated at every point of a grid of settings."""
