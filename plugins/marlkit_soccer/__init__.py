"""Unity's soccer games, in an embedded simulator."""

from marlkit_conf import marlkit_config_package

__all__ = ["marlkit_config_package"]
