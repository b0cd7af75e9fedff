"""The Hydra configs of the plugins that ship with marlkit."""

from marlkit import hookimpl


@hookimpl
def marlkit_config_package() -> str:
    return __name__
