"""Resolution of a config for storage: environment variables stay references."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from marlkit.storage.plugin_components import walk_nodes
from marlkit.storage.redaction import redact_secrets, set_secrets

_KEY_REFERENCE = re.compile(r"\$\{(\w[\w.]*)\}")


def resolve_interpolations(config: DictConfig) -> DictConfig:
    """Return a copy of `config` in which only values that depend on `oc.env` are unresolved.

    Those values read their variables on each access, so the copy can be both used and stored. The
    variables are registered with `set_secrets`.
    """
    return DictConfig(_Resolver(config).resolve_container(config))


@contextmanager
def _replace_env_resolver(get_value: Callable[[str], str]) -> Iterator[None]:
    """Make `oc.env` return `get_value(name)` for each variable that is set."""

    def resolve_variable(variable_name: str, *default: Any) -> str | None:
        return (
            get_value(variable_name)
            if variable_name in os.environ
            else oc.env(variable_name, *default)
        )

    OmegaConf.register_new_resolver("oc.env", resolve_variable, replace=True)
    try:
        yield
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def _get_plain_value(container: Any, key: Any) -> Any:
    value = container[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


class _Resolver:
    def __init__(self, config: DictConfig) -> None:
        self.expressions = {
            ".".join(map(str, path)): node
            for path, node in walk_nodes(OmegaConf.to_container(config))
            if isinstance(node, str)
        }
        self.variables: dict[str, str] = {}
        set_secrets(self.variables)

    def resolve_container(self, container: Any) -> Any:
        content: Any = OmegaConf.to_container(container)
        for key in content if isinstance(content, dict) else range(len(content)):
            if OmegaConf.is_interpolation(container, key):
                content[key] = self._resolve_value(container, key, content[key])
            elif isinstance(content[key], dict | list):
                content[key] = self.resolve_container(container[key])
        return content

    def _resolve_value(self, container: Any, key: Any, expression: str) -> Any:
        """Return `container[key]`, or an equivalent expression if it reads a variable."""
        accessed_variable_names = []

        def record_variable(variable_name: str) -> str:
            accessed_variable_names.append(variable_name)
            self.variables[variable_name] = os.environ[variable_name]
            set_secrets(self.variables)
            return os.environ[variable_name]

        with _replace_env_resolver(record_variable):
            value = _get_plain_value(container, key)
        if not accessed_variable_names:
            return value

        # Resolve all but the variables, since `${now:}` or a referenced key may differ on resume.
        with suppress(OmegaConfBaseException):
            with _replace_env_resolver(lambda variable_name: f"${{oc.env:{variable_name}}}"):
                template = _get_plain_value(container, key)
            is_equivalent = _get_plain_value(DictConfig({"value": template}), "value") == value
            # A caching resolver returns the value of the first access.
            template_text = str(template)
            if (
                is_equivalent
                and "${" in template_text
                and redact_secrets(template_text) == template_text
            ):
                return template

        # A resolver such as `oc.decode` transforms the variable, so keep the original expression.
        while (match := _KEY_REFERENCE.fullmatch(expression)) and match[1] in self.expressions:
            expression = self.expressions[match[1]]
        return expression
