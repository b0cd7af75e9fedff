"""Optimisers and target networks."""
