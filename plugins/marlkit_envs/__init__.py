"""Benchmark tasks, and adapters for other libraries' environments."""

from marlkit_conf import marlkit_config_package

__all__ = ["marlkit_config_package"]
