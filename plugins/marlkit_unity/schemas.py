"""Makes `mlagents_envs` importable with current protobuf. Import this module first.

protobuf 4 and later reject that package's generated `*_pb2.py` files. Each file embeds its
serialised schema, from which this import hook builds an equivalent module.
"""

import ast
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder


class SchemaImporter(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package_name, _, module_name = name.rpartition(".")
        if (
            path
            and package_name == "mlagents_envs.communicator_objects"
            and module_name.endswith("_pb2")
        ):
            return ModuleSpec(name, self, loader_state=Path(path[0], f"{module_name}.py"))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        schema = _read_embedded_schema(module.__spec__.loader_state)
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(schema).dependency:
            import_module(dependency.replace("/", ".").replace(".proto", "_pb2"))
        descriptor = descriptor_pool.Default().AddSerializedFile(schema)
        vars(module)["DESCRIPTOR"] = descriptor
        builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
        builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, vars(module))


def _read_embedded_schema(file: Path) -> bytes:
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.keyword("serialized_pb", ast.Call(args=[ast.Constant(str(schema))])):
                return schema.encode("latin1")
    raise ImportError(f"{file} embeds no schema; marlkit requires mlagents-envs 0.28.0")


sys.meta_path.insert(0, SchemaImporter())
