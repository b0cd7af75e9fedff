"""Transfers between `Lanes` and float32 arrays that have one contiguous row per game.

Kernels write their results with `store_column` to a scratch buffer [columns, LANES] and copy that
to the rows with `store_transposed`, which is much faster than one scalar write per value.
"""

# numba's extension API has no type hints.
# mypy: allow-untyped-calls, allow-untyped-decorators

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from marlkit_kernels.jit import Array, inlined
from marlkit_soccer.lanes import INT32, LANES, LANES_TYPE, emit_shuffle, intrinsic, promote_types


def allocate_scratch(num_columns: int) -> Array:
    # Unlike numpy, torch aligns a buffer to a cache line, so no vector spans two lines.
    return torch.zeros(num_columns, LANES, dtype=torch.float32).numpy()


def _emit_address(
    context: Any, builder: Any, array_type: Any, array_value: Any, row: Any, column: Any
) -> Any:
    array = context.make_array(array_type)(context, builder, array_value)
    stride = builder.extract_value(array.strides, 0)
    row, column = (
        stride.type(index_value) if isinstance(index_value, int) else index_value
        for index_value in (row, column)
    )
    return builder.gep(cgutils.pointer_add(builder, array.data, builder.mul(stride, row)), [column])


def _emit_axis_size(
    context: Any, builder: Any, array_type: Any, array_value: Any, axis: int
) -> Any:
    array = context.make_array(array_type)(context, builder, array_value)
    return builder.extract_value(array.shape, axis)


def _emit_store(builder: Any, vector: Any, address: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)


@intrinsic
def store_column(context: Any, scratch: Any, column: Any, value: Any) -> Any:
    """Write `Lanes` to one column of `scratch`, or a `Vec` to that column and the next."""

    def emit_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        address = _emit_address(context, builder, scratch, operands[0], operands[1], 0)
        _emit_store(builder, operands[2], address)

    return types.void(scratch, types.intp, promote_types([value])), emit_code


@intrinsic
def load_column(context: Any, rows: Any, column: Any) -> Any:
    """Return `rows[:, column]` as `Lanes`. With fewer than `LANES` rows, the last is repeated."""

    def emit_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        row_count = _emit_axis_size(context, builder, rows, operands[0], axis=0)
        row, column_vector = row_count.type(0), LANES_TYPE.llvm_type(ir.Undefined)
        for lane in range(LANES):
            is_in_bounds = builder.icmp_signed("<", row_count.type(lane), row_count)
            row = builder.select(is_in_bounds, row_count.type(lane), row)
            address = _emit_address(context, builder, rows, operands[0], row, operands[1])
            column_vector = builder.insert_element(
                column_vector, builder.load(address), INT32(lane)
            )
        return column_vector

    return LANES_TYPE(rows, types.intp), emit_code


@intrinsic
def prefetch_column(context: Any, rows: Any, column: Any) -> Any:
    """Prefetch `rows[:, column]` into the L2 cache, so that a later write does not stall."""

    def emit_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access, locality, data_cache = INT32(0), INT32(2), INT32(1)
        for lane in range(LANES):
            address = _emit_address(context, builder, rows, operands[0], lane, operands[1])
            pointer = builder.bitcast(address, cgutils.voidptr_t)
            builder.call(prefetch, [pointer, read_access, locality, data_cache])

    return types.void(rows, types.intp), emit_code


@intrinsic
def shift_row_left(context: Any, rows: Any, row: Any, offset: Any) -> Any:
    """`rows[row, :-offset] = rows[row, offset:]`, without numba's temporary copy."""

    def emit_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        array, row, offset = operands
        element_count = builder.sub(_emit_axis_size(context, builder, rows, array, axis=1), offset)
        destination = _emit_address(context, builder, rows, array, row, 0)
        source = _emit_address(context, builder, rows, array, row, offset)
        cgutils.raw_memmove(builder, destination, source, element_count, itemsize=4)

    return types.void(rows, types.intp, types.intp), emit_code


@intrinsic
def _transpose_tile(context: Any, scratch: Any, rows: Any, start_column: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        start_column, half_lane_count = operands[2], LANES // 2
        address = _emit_address(context, builder, scratch, operands[0], start_column, 0)
        base_pointer = builder.bitcast(address, LANES_TYPE.llvm_type.as_pointer())
        tile = [builder.load(builder.gep(base_pointer, [INT32(i)]), align=4) for i in range(LANES)]
        interleaved_indices = [index // 2 + LANES * (index % 2) for index in range(2 * LANES)]
        for _ in range(LANES.bit_length() - 1):  # log2(n) perfect shuffles transpose n x n values
            tile = [
                emit_shuffle(builder, indices, first_vector, second_vector)
                for first_vector, second_vector in zip(
                    tile[:half_lane_count], tile[half_lane_count:], strict=True
                )
                for indices in (interleaved_indices[:LANES], interleaved_indices[LANES:])
            ]
        for lane, row in enumerate(tile):
            address = _emit_address(context, builder, rows, operands[1], lane, start_column)
            _emit_store(builder, row, address)

    return types.void(scratch, rows, types.intp), emit_code


@inlined
def store_transposed(scratch: Array, rows: Array) -> None:
    """`rows[:] = scratch[: rows.shape[1]].T`"""
    column_count = rows.shape[1]
    if column_count >= LANES:
        for start_column in range(0, column_count, LANES):
            _transpose_tile(scratch, rows, min(start_column, column_count - LANES))
    else:
        for lane in range(LANES):
            for column in range(column_count):
                rows[lane, column] = scratch[column, lane]
