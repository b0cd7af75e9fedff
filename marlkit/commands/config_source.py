"""The Hydra config source for plugins' config packages and `--config-dir`."""

import io
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from marlkit.storage.bounded_yaml import read_yaml_text

SCHEME = "marlkit"
_PACKAGE_DIRECTIVE = re.compile(r"#\s*@package\s+(\S+)")


def _parse_package(text: str) -> str | None:
    """Return the argument of a `# @package` comment that precedes the document's content."""
    for line in map(str.strip, text.splitlines()):
        if directive := _PACKAGE_DIRECTIVE.match(line):
            return directive[1]
        if line and not line.startswith(("#", "%", "---")):
            break
    return None


@lru_cache  # parsing is a large part of composing a config
def _parse_yaml(text: str) -> Any:
    return OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))


class YamlDirectorySource(ConfigSource):
    """A directory of YAML files, addressed as `marlkit://PATH`.

    Unlike Hydra's `file://`, it enforces the limits of `read_yaml_text`, and finds `# @package`
    after a byte-order mark, a comment or `---`.
    """

    @staticmethod
    def scheme() -> str:
        return SCHEME

    def _get_file(self, config_path: str) -> Path:
        return Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")

    def load_config(self, config_path: str) -> ConfigResult:
        text = read_yaml_text(self._get_file(config_path))
        return ConfigResult(
            provider=self.provider,
            path=self.full_path(),
            config=OmegaConf.create(_parse_yaml(text)),
            header={"package": _parse_package(text)},
        )

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._get_file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entry_names = set()
        for path in Path(self.path, config_path).iterdir():
            if path.is_dir():
                if results_filter != ObjectType.CONFIG and path.name != "__pycache__":
                    entry_names.add(path.name)
            elif results_filter != ObjectType.GROUP and path.suffix == ".yaml":
                entry_names.add(path.stem)
        return sorted(entry_names)
