"""Executes part of an ONNX graph with torch, with pruning, constant folding and layer fusion."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from marlkit import require
from marlkit_unity.operators import OPERATORS, Linear


class Operation(NamedTuple):
    operator: Callable[..., Any]
    inputs: Sequence[str]
    outputs: Sequence[str]

    def run(self, values: dict[str, Any]) -> None:
        result = self.operator(*[values[input_name] for input_name in self.inputs])
        values.update(
            zip(self.outputs, result if isinstance(result, tuple) else [result], strict=False)
        )


class Graph:
    """An ONNX graph, indexed by the names of its tensors."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights = {weight.name: _convert_tensor(weight) for weight in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output if name}
        self.input_shapes = {
            graph_input.name: [axis.dim_value for axis in graph_input.type.tensor_type.shape.dim]
            for graph_input in graph.input
            if graph_input.name not in self.weights
        }

    def get_operands(self, tensor_name: str, operator: str) -> list[str]:
        """Return the inputs of the `operator` node that produces `tensor_name`, or [] if none."""
        node = self.producers.get(tensor_name)
        return list(node.input) if node and node.op_type == operator else []

    def get_source_inputs(self, tensor_name: str) -> set[str]:
        """Return the graph inputs on which the tensor `tensor_name` depends."""
        visited_names, unvisited_names = set(), {tensor_name}
        while unvisited_names:
            visited_names.add(tensor_name := unvisited_names.pop())
            if tensor_name in self.producers:
                unvisited_names |= set(self.producers[tensor_name].input) - visited_names
        return visited_names & self.input_shapes.keys()


class Program:
    """The operations that compute `outputs` from a graph's inputs.

    Linear layers compute in `compute_dtype()`, except those named in `float32_outputs`. The caller
    supplies the tensors named in `extra_inputs`, instead of the nodes that produce them.
    """

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str],
        float32_outputs: Sequence[str] = (),
        extra_inputs: Sequence[str] = (),
    ) -> None:
        self._graph, self._outputs, self._float32_outputs = graph, outputs, float32_outputs
        self._constants: dict[str, Any] = {"": None, **graph.weights}  # "" is an omitted input
        self._computed = {*graph.input_shapes, *extra_inputs}
        self._operations: list[Operation] = []
        for name in outputs:
            self._schedule_tensor(name)

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        values = {**self._constants, **inputs}
        for operation in self._operations:
            operation.run(values)
        return [values[output_name] for output_name in self._outputs]

    def _schedule_tensor(self, tensor_name: str) -> None:
        if tensor_name in self._constants or tensor_name in self._computed:
            return
        require(tensor_name in self._graph.producers, f"no node produces '{tensor_name}'")
        fused_layer = (
            None if tensor_name in self._float32_outputs else self._fuse_linear(tensor_name)
        )
        operation = fused_layer or _build_operation(self._graph.producers[tensor_name])
        for input_name in operation.inputs:
            self._schedule_tensor(input_name)
        if self._computed.isdisjoint(operation.inputs):
            operation.run(self._constants)
        else:
            self._operations.append(operation)
            self._computed.update(filter(None, operation.outputs))

    def _fuse_linear(self, tensor_name: str) -> Operation | None:
        """Return a fused operation if `tensor_name` is a linear layer's output z, or silu(z)."""
        z, has_silu = tensor_name, False
        match self._graph.get_operands(tensor_name, "Mul"):
            case [value, gate] if self._graph.get_operands(gate, "Sigmoid") == [value]:
                z, has_silu = value, True
        match self._graph.get_operands(z, "Gemm"):
            case [x, weight, bias] if {weight, bias} <= self._graph.weights.keys():
                attributes = _read_attributes(self._graph.producers[z])
                if {"alpha": 1, "beta": 1, **attributes} == {"alpha": 1, "beta": 1, "transB": 1}:
                    weights = self._constants[weight], self._constants[bias]
                    return Operation(Linear(*weights, has_silu), [x], [tensor_name])
        return None


def _build_operation(node: onnx.NodeProto) -> Operation:
    require(node.op_type in OPERATORS, f"it uses the operator {node.op_type}, which is unsupported")
    operator = functools.partial(OPERATORS[node.op_type], **_read_attributes(node))
    return Operation(operator, list(node.input), list(node.output))


def _read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    attributes = {
        attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    return {
        attribute_name: _convert_tensor(value) if isinstance(value, onnx.TensorProto) else value
        for attribute_name, value in attributes.items()
    }


def _convert_tensor(proto: onnx.TensorProto) -> Tensor:
    return torch.tensor(numpy_helper.to_array(proto))
