"""Reading YAML with limits on size, nesting and alias expansion."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import yaml

from marlkit.errors import MarlkitError, require

MAX_BYTES = 1_000_000
MAX_NODES = 20_000  # keys, values and collections, after alias expansion
MAX_DEPTH = 32
MAX_INTERPOLATIONS = 16  # in one value; OmegaConf parses nested ones recursively


@dataclass
class _NodeSize:
    """The size of a YAML node after alias expansion."""

    anchor: str | None = None
    node_count: int = 1
    depth: int = 0


def read_yaml_text(path: Path) -> str:
    """Return the text of a UTF-8 YAML file, without its byte-order mark.

    Raises `MarlkitError` if the file is not valid YAML or exceeds a limit. It constructs no values.
    """
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        text = data.decode("utf-8-sig")
        check_yaml_limits(text, path)
    except UnicodeDecodeError:
        raise MarlkitError(f"{path} is not UTF-8 text") from None
    except yaml.YAMLError as error:
        raise MarlkitError(f"{path} is not valid YAML: {error}") from None
    return text


@lru_cache  # Hydra reads each file twice for a run, and again for each job of a sweep
def check_yaml_limits(text: str, source: str | Path) -> None:
    """Raise `MarlkitError`, naming `source`, at the first parser event that exceeds a limit."""
    stack = [_NodeSize()]  # the document, then each open collection
    sizes_by_anchor: dict[str | None, _NodeSize] = {}
    node_count = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            node_size = stack.pop()
            node_size.depth += 1
        elif isinstance(event, yaml.AliasEvent):
            require(event.anchor in sizes_by_anchor, f"{source} has a recursive or undefined alias")
            node_size = sizes_by_anchor[event.anchor]
            node_count += node_size.node_count
        elif isinstance(event, yaml.NodeEvent):
            node_size = _NodeSize(event.anchor)
            node_count += 1
        else:
            continue
        require(
            getattr(event, "value", "").count("${") <= MAX_INTERPOLATIONS,
            f"{source} has a value with more than {MAX_INTERPOLATIONS} interpolations",
        )
        require(
            node_count <= MAX_NODES,
            f"{source} exceeds the limit of {MAX_NODES:,} keys and values, with aliases expanded",
        )
        require(
            len(stack) - 1 + node_size.depth <= MAX_DEPTH,
            f"{source} exceeds the limit of {MAX_DEPTH} levels of nesting",
        )
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(node_size)
        else:
            sizes_by_anchor[node_size.anchor] = node_size
            stack[-1].node_count += node_size.node_count
            stack[-1].depth = max(stack[-1].depth, node_size.depth)
