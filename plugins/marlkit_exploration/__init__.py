"""Epsilon-greedy and the epsilon floor, with their schedules."""

from marlkit_conf import marlkit_config_package

__all__ = ["marlkit_config_package"]
