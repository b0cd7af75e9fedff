"""`python -m marlkit export RUN --out DIR`: writes a trained team as ONNX files for Unity."""

import argparse
import contextvars
import copy
import hashlib
import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from marlkit import MarlkitError, Network, load_network, require, write_files
from marlkit_unity import contract
from marlkit_unity.actor import UnityActor, get_memory_size
from marlkit_unity.tracing import trace_module
from marlkit_unity.verification import verify_model

PRODUCER_NAME = "marlkit"
DEFAULT_OPSET = 9  # the opset of Unity's exporter, which all Unity runtimes support
CUSTOM_ENCODER_OPSET = 15  # the latest that Unity's Sentis supports; torch's attention needs 14


def export_network(
    network: Network, directory: Path, deterministic: bool = False
) -> dict[Path, int]:
    """Write one file per role, or per slot where the policies of a role's slots differ.

    Every model is verified against `network` first, and `directory` is unchanged after an error.
    Returns each file's path, with a slot that uses it.
    """
    try:
        slots_by_path = _assign_paths(network, directory)
        contents_by_path = {}
        for path, slot in slots_by_path.items():
            _require_replaceable(path)
            # An empty context computes in float32, even if the caller is training in bfloat16.
            model = contextvars.Context().run(_build_verified_model, network, slot, deterministic)
            contents_by_path[path.resolve()] = model.SerializeToString()
        _write_directory(directory, contents_by_path)
    except OSError as error:
        raise MarlkitError(f"Cannot write to {directory}: {error.strerror}") from error
    return slots_by_path


def _build_verified_model(network: Network, slot: int, deterministic: bool) -> onnx.ModelProto:
    try:
        # Random inputs cannot show that a user's method is equivalent for every input.
        overridden_methods = [
            method_name
            for method_name, method in inspect.getmembers(Network, inspect.isfunction)
            if method_name != "__init__" and getattr(type(network), method_name) is not method
        ]
        require(not overridden_methods, f"it overrides {', '.join(overridden_methods)} of Network")
        network = copy.deepcopy(network).cpu().requires_grad_(False).eval()
        model = _trace_actor(network, slot, network.greedy or deterministic)
        verify_model(model, network, slot)
    except Exception as error:  # a user's module may raise any exception
        reason = str(error).partition("\n")[0]
        raise MarlkitError(f"Cannot export {_describe_network(network)}: {reason}") from error
    model.doc_string = _compute_checksum(model)
    return model


def _trace_actor(network: Network, slot: int, deterministic: bool) -> onnx.ModelProto:
    actor = UnityActor(network, slot, deterministic)
    opset = CUSTOM_ENCODER_OPSET if network.encoder_class else DEFAULT_OPSET
    model = trace_module(actor, actor.input_shapes, opset)
    for graph_output in list(model.graph.output):
        if graph_output.name in contract.INTERNAL_TENSORS:  # outputs only so that they are named
            model.graph.output.remove(graph_output)
    model.producer_name, model.producer_version = PRODUCER_NAME, ""
    model.graph.name = actor.role.name
    return model


def _describe_network(network: Network) -> str:
    if network.encoder_class is None:
        return type(network).__name__
    return f"{type(network).__name__} with the encoder {network.encoder_class.__name__}"


def _assign_paths(network: Network, directory: Path) -> dict[Path, int]:
    team, slots_by_path = network.team, {}
    policy_ids = network.identities if network.settings["shared"] else range(team.num_agents)
    existing_paths = list(directory.iterdir()) if directory.is_dir() else []
    for slot, role in enumerate(team.roles):
        require(
            not set(role.name) & set("/\\\0"),
            f"The role name {role.name!r} contains a path separator, so it cannot name a file",
        )
        role_policy_ids = {
            policy_id
            for policy_id, other_role in zip(policy_ids, team.roles, strict=True)
            if other_role.name.casefold() == role.name.casefold()
        }
        slot_filename = f"{contract.get_numbered_name(team, slot)}.onnx"
        path = directory / (f"{role.name}.onnx" if len(role_policy_ids) == 1 else slot_filename)
        slots_by_path[path] = slot
        # The importer ignores case, and prefers a slot's file to its role's.
        loaded_filenames = {slot_filename.casefold(), path.name.casefold()}
        for other_path in existing_paths:
            require(
                other_path.name.casefold() not in loaded_filenames
                or (path.exists() and other_path.samefile(path)),
                f"{other_path} would be loaded instead of {path.name}. "
                "Move it, or choose another --out directory.",
            )
    return slots_by_path


def _require_replaceable(path: Path) -> None:
    """Check that `path` is absent, or an unmodified export. Early exports have no checksum."""
    if not path.exists():
        return
    model = onnx.ModelProto()
    with suppress(DecodeError):
        model = onnx.ModelProto.FromString(path.read_bytes() if path.is_file() else b"")
    require(
        model.producer_name == PRODUCER_NAME and model.doc_string in ("", _compute_checksum(model)),
        f"{path} exists, and is not an unmodified marlkit export. "
        "Move it, or choose another --out directory.",
    )


def _compute_checksum(model: onnx.ModelProto) -> str:
    return f"sha256:{hashlib.sha256(model.graph.SerializeToString()).hexdigest()}"


def _write_directory(directory: Path, contents_by_path: Mapping[Path, bytes]) -> None:
    """Write all of `contents_by_path` or none. On failure, remove newly created directories."""
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        write_files(contents_by_path)
    except BaseException:
        for path in missing_directories:
            with suppress(OSError):
                path.rmdir()
        raise


def format_behavior_parameters(network: Network, slot: int, deterministic: bool) -> str:
    """Return the Behavior Parameters that the slot's file requires in Unity."""
    role = network.team.roles[slot]
    # With Deterministic Inference, Unity executes the argmax but the graph stores its sample.
    must_sample = network.settings["previous_action"] and not (network.greedy or deterministic)
    sensor_shapes = ", ".join("x".join(map(str, shape)) for shape in role.sensor_shapes)
    branch_sizes = ", ".join(map(str, role.branches))
    parameters = {
        "Observations": f"{sensor_shapes} (by sensor, stacking included)",
        "Continuous Actions": role.continuous_size,
        "Discrete Branches": f"{len(role.branches)}, sized {branch_sizes}" if role.branches else 0,
        "Behavior Type": "Inference Only",
        "Deterministic Inference": "off (or export --deterministic)" if must_sample else "either",
        "Memory size": f"{get_memory_size(network, slot)} (Unity reads it from the file)",
    }
    return "\n".join(
        f"  {parameter_name + ':':<25}{value}" for parameter_name, value in parameters.items()
    )


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "marlkit export",
        description="Write ONNX files for Unity.",
        epilog="Add --trust to load a custom network from a run that you did not train.",
    )
    parser.add_argument("run", type=Path, help="a run directory or a checkpoint")
    parser.add_argument("--out", type=Path, required=True, help="the output directory")
    parser.add_argument(
        "--deterministic", action="store_true", help="always select the most probable action"
    )
    parser.add_argument(
        "--team",
        type=int,
        choices=(0, 1),
        help="the team index in a co-trained run; default: the run's team",
    )
    options = parser.parse_args(argv)
    network = load_network(options.run, team_index=options.team)
    slots_by_path = export_network(network, options.out.expanduser(), options.deterministic)
    for path, slot in slots_by_path.items():
        print(f"Wrote {path}, for an agent with these Behavior Parameters:")
        print(format_behavior_parameters(network, slot, options.deterministic))
