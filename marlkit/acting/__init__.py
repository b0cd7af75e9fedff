"""Running policies in envs: rollout collection and evaluation."""
