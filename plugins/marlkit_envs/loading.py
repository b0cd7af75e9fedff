"""Importing optional libraries and users' own code, with actionable error messages."""

import importlib.util
import pkgutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marlkit import MarlkitError, require


def require_package(package_name: str) -> None:
    require(
        importlib.util.find_spec(package_name),
        f"env={package_name} needs a package: pip install {package_name}",
    )


def import_object(import_path: str) -> Any:
    """Return the module or attribute named `package.module` or `package.module:attribute`."""
    try:
        return pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise MarlkitError(f"env.id={import_path} cannot be imported: {error}") from error


@contextmanager
def wrap_build_errors(env_id: str) -> Iterator[None]:
    """Convert an exception into a `MarlkitError` that gives its type, message and location."""
    try:
        yield
    except MarlkitError:
        raise
    except Exception as error:
        innermost_frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = (
            f"{type(error).__name__}: {error} ({innermost_frame.filename}:{innermost_frame.lineno})"
        )
        install_hint = " Install the package that provides it." * isinstance(
            error, ModuleNotFoundError
        )
        raise MarlkitError(f"env.id={env_id} cannot be built. {cause}.{install_hint}") from error
