"""Frozen opponents, self-play and co-training."""

from marlkit_conf import marlkit_config_package

__all__ = ["marlkit_config_package"]
