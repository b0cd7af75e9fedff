"""COMA, and the critics of its paper's ablations."""

from marlkit_conf import marlkit_config_package

__all__ = ["marlkit_config_package"]
