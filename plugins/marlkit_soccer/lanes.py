"""SIMD types for numba kernels, with one lane for each of `LANES` games.

A kernel that uses them is written as scalar code and compiles to vector instructions on any
processor. `Lanes` is a float32, `Vec` an (x, z) pair of `Lanes`, and a comparison returns a
`Mask`. Scalars are broadcast. All lanes take the same branch, so `where` replaces `if`.
"""

# numba's extension API has no type hints.
# mypy: allow-untyped-calls, allow-untyped-decorators

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typeconv.castgraph import Conversion
from numba.core.typing import templates

LANES = 16

# These types exist only in compiled code. The aliases document signatures.
type Lanes = Any
type Vec = Any
type Mask = Any
type Record = Any


class _VectorType(types.Type):
    """The numba type of an LLVM vector."""

    def __init__(self, name: str, element_type: Any, width: int) -> None:
        super().__init__(name)
        self.llvm_type = ir.VectorType(element_type, width)

    def can_convert_from(self, context: Any, source_type: Any) -> Any:
        is_broadcast = isinstance(source_type, types.Number) or (source_type, self) == (
            LANES_TYPE,
            VEC_TYPE,
        )
        return Conversion.safe if is_broadcast else None


class _VectorRecord(types.Record):
    """A numpy record whose array fields are read and written as `Lanes` and `Vec`."""

    def __init__(self, record: Any) -> None:
        self.record = record
        types_by_shape = {(LANES,): LANES_TYPE, (2, LANES): VEC_TYPE}
        fields: Any = [
            (name, {"type": types_by_shape[field.type.shape], "offset": field.offset})
            for name, field in record.fields.items()
        ]
        super().__init__(fields, record.size, aligned=False)

    @property
    def dtype(self) -> Any:
        return self.record.dtype


LANES_TYPE = _VectorType("Lanes", ir.FloatType(), LANES)
VEC_TYPE = _VectorType("Vec", ir.FloatType(), 2 * LANES)  # every x, then every z
MASK_TYPE = _VectorType("Mask", ir.IntType(1), LANES)
INT32 = ir.IntType(32)

extending.register_model(_VectorRecord)(extending.models.RecordModel)
extending.register_model(_VectorType)(
    lambda manager, vector_type: extending.models.PrimitiveModel(
        manager, vector_type, vector_type.llvm_type
    )
)


def emit_shuffle(
    builder: Any, indices: list[int], first_vector: Any, second_vector: Any = None
) -> Any:
    """Emit the elements at `indices` in the concatenation of `first_vector` and `second_vector`."""
    selector = ir.Constant(ir.VectorType(INT32, len(indices)), indices)
    return builder.shuffle_vector(
        first_vector, first_vector if second_vector is None else second_vector, selector
    )


def _emit_llvm_intrinsic(builder: Any, intrinsic_name: str, value: Any) -> Any:
    function_type = ir.FunctionType(value.type, [value.type])
    intrinsic_name = f"llvm.{intrinsic_name}.v{value.type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, function_type, intrinsic_name)
    return builder.call(function, [value])


def promote_types(operand_types: Any) -> Any:
    """Return the vector type to which all the operands are converted."""
    return next(
        (candidate for candidate in (VEC_TYPE, MASK_TYPE) if candidate in operand_types), LANES_TYPE
    )


@extending.lower_cast(types.Number, _VectorType)
def _broadcast_scalar(
    context: Any, builder: Any, source_type: Any, target_type: Any, value: Any
) -> Any:
    scalar = context.cast(builder, value, source_type, types.float32)
    vector = builder.insert_element(target_type.llvm_type(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, [0] * target_type.llvm_type.count, vector)


@extending.lower_cast(LANES_TYPE, VEC_TYPE)
def _broadcast_lanes(
    context: Any, builder: Any, source_type: Any, target_type: Any, value: Any
) -> Any:
    return emit_shuffle(builder, 2 * list(range(LANES)), value)


def _register_operator(
    operation: Any, arity: int, emit: Callable[..., Any], result_type: Any = None
) -> None:
    """Lower `operation` as `emit(builder, *operands)`, with the operands promoted to one type."""

    def infer_signature(template: Any, operand_types: Any, keywords: Any) -> Any:
        if not any(isinstance(operand_type, _VectorType) for operand_type in operand_types):
            return None
        common_type = promote_types(operand_types)
        return (result_type or common_type)(*[common_type] * arity)

    templates.infer_global(operation)(
        type("Typing", (templates.AbstractTemplate,), {"generic": infer_signature})
    )
    extending.lower_builtin(operation, *[_VectorType] * arity)(_make_codegen(emit))


def _make_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, operands: emit(builder, *operands)


def _make_arithmetic_emitter(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract", "nsz"))


def _make_comparison_emitter(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _operator_name, _instruction in {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "truediv": "fdiv",
}.items():
    _register_operator(getattr(operator, _operator_name), 2, _make_arithmetic_emitter(_instruction))
    _register_operator(
        getattr(operator, f"i{_operator_name}"), 2, _make_arithmetic_emitter(_instruction)
    )
for _operator_name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _register_operator(
        getattr(operator, _operator_name), 2, _make_comparison_emitter(_symbol), MASK_TYPE
    )
_register_operator(operator.and_, 2, ir.IRBuilder.and_)
_register_operator(operator.neg, 1, ir.IRBuilder.fneg)
_register_operator(abs, 1, lambda builder, value: _emit_llvm_intrinsic(builder, "fabs", value))


@templates.infer_getattr
class _VecAttributes(templates.AttributeTemplate):
    key = VEC_TYPE

    def resolve_x(self, vector_type: Any) -> Any:
        return LANES_TYPE

    resolve_z = resolve_x


@extending.lower_getattr_generic(VEC_TYPE)
def _get_component(
    context: Any, builder: Any, vector_type: Any, value: Any, component_name: str
) -> Any:
    start_index = "xz".index(component_name) * LANES
    return emit_shuffle(builder, list(range(start_index, start_index + LANES)), value)


def intrinsic(typing_function: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic` decorator, with a type annotation."""
    return cast(Callable[..., Any], extending.intrinsic(typing_function))


@intrinsic
def as_lanes(context: Any, record: Any) -> Any:
    """View a record's [LANES] fields as `Lanes` and its [2, LANES] fields as `Vec`."""
    return _VectorRecord(record)(record), _make_codegen(lambda builder, pointer: pointer)


@intrinsic
def make_vec(context: Any, x: Any, z: Any) -> Any:
    indices = list(range(2 * LANES))
    return VEC_TYPE(LANES_TYPE, LANES_TYPE), _make_codegen(
        lambda builder, x, z: emit_shuffle(builder, indices, x, z)
    )


@intrinsic
def where(context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` in the lanes where `mask` is set, and `if_false` in the others."""
    result_type = promote_types((if_true, if_false))
    indices = [index % LANES for index in range(result_type.llvm_type.count)]
    return result_type(MASK_TYPE, result_type, result_type), _make_codegen(
        lambda builder, mask, *values: builder.select(emit_shuffle(builder, indices, mask), *values)
    )


@intrinsic
def is_any_set(context: Any, mask: Any) -> Any:
    """Whether `mask` is set in any lane. Use it only to skip work that has no effect otherwise."""
    bitmask_type = ir.IntType(LANES)
    return types.boolean(MASK_TYPE), _make_codegen(
        lambda builder, mask: builder.icmp_unsigned(
            "!=", builder.bitcast(mask, bitmask_type), bitmask_type(0)
        )
    )


@intrinsic
def rsqrt(context: Any, value: Any) -> Any:
    """Return 1 / sqrt(value) to about seven digits, several times faster than an exact root."""

    def emit_rsqrt(builder: Any, value: Any) -> Any:
        root = _emit_llvm_intrinsic(builder, "sqrt", value)
        root.fastmath.add("fast")
        return builder.fdiv(value.type([1.0] * LANES), root, flags=("fast",))

    return LANES_TYPE(LANES_TYPE), _make_codegen(emit_rsqrt)
