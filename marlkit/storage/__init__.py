"""Checkpoints and the other files of a run directory."""
