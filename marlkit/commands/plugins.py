"""List each config group's choices, and the package that provides each."""

import argparse
import re

from rich.console import Console
from rich.table import Table
from rich.text import Text

from marlkit.commands.configs import find_choices

_TARGET_PACKAGE_PATTERN = re.compile(r"^\s*_target_:\s*(\w+)", re.MULTILINE)


def main(argv: list[str]) -> None:
    argparse.ArgumentParser("python -m marlkit plugins", description=__doc__).parse_args(argv)
    table = Table("group", "choice", "package", "code", box=None)
    for choice_path, providers in find_choices().items():
        group, _, choice = choice_path.rpartition("/")
        for distribution, path in providers.items() if group else ():
            target_packages = dict.fromkeys(
                _TARGET_PACKAGE_PATTERN.findall(path.read_text(encoding="utf-8-sig"))
            )
            table.add_row(*map(Text, (group, choice, distribution, ", ".join(target_packages))))
    Console().print(table)
