"""Comparisons of runs: `load_runs`, then `group_runs`, then tables, figures or a page."""
