"""An example plugin. Every marlkit command imports this file, so it avoids slow imports."""

from marlkit import hookimpl


@hookimpl
def marlkit_config_package() -> str:
    return "marlkit_rendezvous.conf"
