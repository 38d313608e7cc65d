"""Vector registers and raw pointers for Numba, as portable LLVM instructions.

Numba's auto-vectoriser gives up on loops as short as a tag set, so the kernels name their vectors. A vector
supports arithmetic and comparisons, with another vector or a scalar. Results keep IEEE infinities and NaN.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
_REGISTER_BITS = 512 if "+avx512f" in _FEATURES else 256
_I32 = ir.IntType(32)
_CONTRACT = ("contract",)


class Vector(types.Type):
    """`lanes` floats or booleans. LLVM spreads a long one over several registers."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(context, builder, signature, *values)` callable from kernels, typed by `result(*types)`."""

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            value = emit(context, builder, signature, *values)
            return context.get_dummy_value() if value is None else value

        type_callable(emit)(lambda context: result)
        lower_builtin(emit, types.VarArg(types.Any))(lower)
        return emit

    return define


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _shuffle(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _I32(0))
    return _shuffle(builder, single, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return _broadcast(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _first_vector(*operands: Any) -> Vector | None:
    return next((operand for operand in operands if isinstance(operand, Vector)), None)


def _operator(symbol: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Vector | None:
        vector = _first_vector(left, right)
        return Vector(types.boolean, vector.lanes) if vector and compares else vector

    def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        wanted: Any = _first_vector(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, given, wanted) for value, given in pairs))

    type_callable(symbol)(lambda context: result)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *operands)(lower)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair of lanes."""


_operator(maximum, _larger)
_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_CONTRACT))
_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_CONTRACT))
_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_CONTRACT))
_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_operator(operator.and_, lambda builder, a, b: builder.and_(a, b))
_operator(operator.or_, lambda builder, a, b: builder.or_(a, b))
_operator(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), compares=True)
_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)


@_instruction(lambda a, b: Vector(types.boolean, a.lanes))
def below(context: Any, builder: Any, signature: Any, vector: Any, bound: Any) -> Any:
    """The lanes that are less than a scalar, or NaN."""
    bound = _as_vector(context, builder, bound, signature.args[1], signature.args[0])
    return builder.fcmp_unordered("<", vector, bound)


@_instruction(lambda condition, a, b: _first_vector(a, b))
def where(context: Any, builder: Any, signature: Any, condition: Any, *values: Any) -> Any:
    """Choose lane by lane."""
    pairs = zip(values, signature.args[1:], strict=True)
    return builder.select(
        condition, *(_as_vector(context, builder, *x, signature.return_type) for x in pairs)
    )


@_instruction(lambda flags: types.int64)
def bits(context: Any, builder: Any, signature: Any, flags: Any) -> Any:
    """Boolean lanes as an integer, with lane 0 in its lowest bit."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


def _fold(builder: Any, vector: Any, join: Callable[..., Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        vector = join(builder, *(_shuffle(builder, vector, range(at, at + half)) for at in (0, half)))
    return builder.extract_element(vector, _I32(0))


@_instruction(lambda vector: vector.dtype)
def largest(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """The largest lane."""
    return _fold(builder, vector, _larger)


@_instruction(lambda vector: vector.dtype)
def total(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _fold(builder, vector, ir.IRBuilder.fadd)


# Pointers and memory


def _lanes(pointer: Any) -> int:
    return _REGISTER_BITS // pointer.dtype.bitwidth


def _element(like: Any) -> Any:
    return like.instance_type if isinstance(like, types.NumberClass) else like.dtype


@_instruction(lambda address, like: types.CPointer(_element(like)))
def pointer(context: Any, builder: Any, signature: Any, address: Any, like: Any) -> Any:
    """An address or a pointer, as a pointer to the dtype `like`, or to what the pointer `like` points to."""
    convert = builder.inttoptr if isinstance(signature.args[0], types.Integer) else builder.bitcast
    return convert(address, context.get_value_type(signature.return_type))


@_instruction(lambda base, offset: base)
def at(context: Any, builder: Any, signature: Any, base: Any, offset: Any) -> Any:
    """The pointer `offset` elements on."""
    return builder.gep(base, [offset])


@_instruction(lambda base: types.boolean)
def given(context: Any, builder: Any, signature: Any, base: Any) -> Any:
    """Whether a pointer is not null."""
    return cgutils.is_not_null(builder, base)


@_instruction(lambda counter: types.int64)
def claim(context: Any, builder: Any, signature: Any, counter: Any) -> Any:
    """Add one to a counter that threads share, and return what it was."""
    return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "seq_cst")


@_instruction(lambda base: types.int64)
def width(context: Any, builder: Any, signature: Any, base: Any) -> Any:
    """How many of a pointer's elements fill a register."""
    return ir.IntType(64)(_lanes(signature.args[0]))


@_instruction(lambda base, value: Vector(base.dtype, _lanes(base)))
def splat(context: Any, builder: Any, signature: Any, base: Any, value: Any) -> Any:
    """A register of a pointer's dtype, with `value` in every lane."""
    return _as_vector(context, builder, value, signature.args[1], signature.return_type)


@cast(Any, intrinsic)(prefer_literal=True)
def repeat(typing: Any, vector: Any, times: Any) -> Any:
    """A vector repeated a constant number of times."""
    lanes = list(range(vector.lanes)) * times.literal_value
    signature = Vector(vector.dtype, len(lanes))(vector, times)
    return signature, lambda context, builder, _, values: _shuffle(builder, values[0], lanes)


def _place(builder: Any, base: Any, offset: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), ir.VectorType(base.type.pointee, lanes).as_pointer())


def _convert(builder: Any, vector: Any, element: Any) -> Any:
    if vector.type.element == element:
        return vector
    resize = builder.fpext if isinstance(element, ir.DoubleType) else builder.fptrunc
    return resize(vector, ir.VectorType(element, vector.type.count))


@_instruction(lambda vector: Vector(types.float64, vector.lanes))
def widen(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """The same lanes in float64."""
    return _convert(builder, vector, ir.DoubleType())


@_instruction(lambda base, offset, like=None: like or Vector(base.dtype, _lanes(base)))
def load(context: Any, builder: Any, signature: Any, base: Any, offset: Any, like: Any = None) -> Any:
    """One register from `base[offset:]`, or a vector with the length and dtype of `like`."""
    kind = context.get_value_type(signature.return_type)
    return _convert(builder, builder.load(_place(builder, base, offset, kind.count), align=1), kind.element)


@_instruction(lambda base, offset, vector: types.none)
def store(context: Any, builder: Any, signature: Any, base: Any, offset: Any, vector: Any) -> None:
    """Write a vector to `base[offset:]`."""
    builder.store(vector, _place(builder, base, offset, vector.type.count), align=1)


@_instruction(lambda base, offset: types.none)
def prefetch(context: Any, builder: Any, signature: Any, base: Any, offset: Any) -> None:
    """Start bringing `base[offset]` into the second-level cache. Any address is safe."""
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(base, [offset]), _I32(0), _I32(2), _I32(1))


def _masked(builder: Any, base: Any, offset: Any, stop: Any, lanes: int) -> tuple[str, Any, Any]:
    """The intrinsic's suffix, its address, and the lanes before `stop`."""
    count = _broadcast(builder, builder.trunc(builder.sub(stop, offset), _I32), lanes)
    inside = builder.icmp_signed("<", ir.Constant(count.type, list(range(lanes))), count)
    return f"v{lanes}{base.type.pointee.intrinsic_name}.p0", _place(builder, base, offset, lanes), inside


def _read(builder: Any, base: Any, offset: Any, stop: Any, fill: Any) -> Any:
    suffix, place, inside = _masked(builder, base, offset, stop, fill.type.count)
    return _call(builder, f"llvm.masked.load.{suffix}", fill.type, place, _I32(1), inside, fill)


@_instruction(lambda base, offset, stop, fill: fill)
def read(context: Any, builder: Any, signature: Any, base: Any, offset: Any, stop: Any, fill: Any) -> Any:
    """`base[offset:stop]` in the dtype of `fill`, whose lanes stand in past `stop`."""
    values = _read(builder, base, offset, stop, _convert(builder, fill, base.type.pointee))
    return _convert(builder, values, fill.type.element)


@_instruction(lambda base, offset, stop, like: Vector(types.boolean, like.lanes))
def read_flags(
    context: Any, builder: Any, signature: Any, base: Any, offset: Any, stop: Any, like: Any
) -> Any:
    """The bytes `base[offset:stop]` as boolean lanes, as many as `like` has."""
    zero = _constant(ir.VectorType(base.type.pointee, like.type.count), 0)
    return builder.icmp_unsigned("!=", _read(builder, base, offset, stop, zero), zero)


@_instruction(lambda base, offset, stop, vector: types.none)
def write(context: Any, builder: Any, signature: Any, base: Any, offset: Any, stop: Any, vector: Any) -> None:
    """Write the lanes that fit in `base[offset:stop]`, in its dtype."""
    suffix, place, inside = _masked(builder, base, offset, stop, vector.type.count)
    values = _convert(builder, vector, base.type.pointee)
    _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), values, place, _I32(1), inside)


# Polynomial exp and log, to about one unit in the last place


def _horner(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value = _constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = builder.fadd(
            builder.fmul(value, x, flags=_CONTRACT), _constant(x.type, coefficient), flags=_CONTRACT
        )
    return value


@_instruction(lambda x: x)
def exp(context: Any, builder: Any, signature: Any, x: Any) -> Any:
    """exp of lanes that are at most 0, flushed to 0 below the normal range: 2ⁿ·exp(x - n·ln 2)."""
    size = signature.return_type.dtype.bitwidth
    mantissa, bias, degree, lowest = (23, 127, 7, -87.0) if size == 32 else (52, 1023, 13, -708.0)
    integers = ir.VectorType(ir.IntType(size), x.type.count)
    rounder = 1.5 * 2**mantissa + bias  # adding it leaves n + bias in the lowest bits
    rounded = _horner(builder, x, [rounder, 1 / math.log(2)])
    n = builder.fsub(rounded, _constant(x.type, rounder))
    rest = x
    for part in (0.693359375, -2.1219444005469057e-4):  # ln 2, with a first part that multiplies exactly
        rest = builder.fsub(rest, builder.fmul(n, _constant(x.type, part), flags=_CONTRACT), flags=_CONTRACT)
    power = builder.bitcast(
        builder.shl(builder.bitcast(rounded, integers), _constant(integers, mantissa)), x.type
    )
    value = builder.fmul(_horner(builder, rest, [1 / math.factorial(i) for i in range(degree + 1)]), power)
    return builder.select(
        builder.fcmp_ordered("<", x, _constant(x.type, lowest)), _constant(x.type, 0.0), value
    )


@_instruction(lambda x: x if x.dtype == types.float64 else None)
def log(context: Any, builder: Any, signature: Any, x: Any) -> Any:
    """log of positive normal float64 lanes: n·ln 2 + 2·atanh((m - 1) / (m + 1)), where x = 2ⁿ·m."""
    integers = ir.VectorType(ir.IntType(64), x.type.count)
    pattern, mantissa = builder.bitcast(x, integers), _constant(integers, 52)
    n = builder.ashr(
        builder.sub(pattern, builder.bitcast(_constant(x.type, math.sqrt(0.5)), integers)), mantissa
    )
    m, one = builder.bitcast(builder.sub(pattern, builder.shl(n, mantissa)), x.type), _constant(x.type, 1.0)
    ratio = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    series = _horner(builder, builder.fmul(ratio, ratio), [2 / (2 * i + 1) for i in range(10)])
    n = builder.sitofp(builder.trunc(n, ir.VectorType(_I32, x.type.count)), x.type)
    return builder.fadd(builder.fmul(n, _constant(x.type, math.log(2))), builder.fmul(ratio, series))
