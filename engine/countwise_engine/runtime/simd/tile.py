"""Move `Lanes` between kernels and memory.

A `Tile` is a one-dimensional array of `Lanes`. It supports `len`, `tile[row]` and, for one float, `tile[row, lane]`.
Indices must not be negative, and bounds are not checked. With numba's own arrays, the same kernels take much longer to
compile. The `@intrinsic` functions are callable only from kernels, which omit `typing_context`.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from countwise_engine.arrays import Counts, Indices, Singles
from countwise_engine.runtime.jit import inlined, subroutine
from countwise_engine.runtime.simd.vector import LANE_COUNT, LANES_TYPE
from countwise_engine.runtime.simd.vector_type import emit_broadcast

type Tile = Any

_CACHE_LINE_BYTES, _FLOAT_BYTES = 64, 8


class _TileType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Tile")


_TILE = _TileType()


@register_model(_TileType)  # type: ignore[untyped-decorator]
def _build_data_model(manager: Any, tile_type: _TileType) -> Any:
    members = {
        "meminfo": types.MemInfoPointer(types.float64),
        "data": types.CPointer(types.float64),
        "row_count": types.intp,
        "stride": types.intp,  # in floats
    }
    return models.StructModel(manager, tile_type, list(members.items()))


@intrinsic  # type: ignore[untyped-decorator]
def allocate_tile(typing_context: Any, row_count: Any) -> Any:
    """Return an uninitialized tile of `row_count` rows, aligned so that no vector load spans two cache lines."""

    def emit_allocation(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = builder.mul(arguments[0], cgutils.intp_t(LANE_COUNT * _FLOAT_BYTES))
        meminfo = context.nrt.meminfo_alloc_aligned(builder, size, _CACHE_LINE_BYTES)
        data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), ir.DoubleType().as_pointer())
        return cgutils.make_anonymous_struct(builder, [meminfo, data, arguments[0], cgutils.intp_t(LANE_COUNT)])

    return _TILE(types.intp), emit_allocation


@intrinsic  # type: ignore[untyped-decorator]
def view_tile(typing_context: Any, array: Any, first_column: Any) -> Any:
    """View `LANE_COUNT` columns of a C-ordered float64 `array` (rows, genes), from `first_column`, as a `Tile`.

    A (genes,) array is treated as one row. The number of genes must be a multiple of `LANE_COUNT`.
    """

    def emit_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        *row_counts, column_count = cgutils.unpack_tuple(builder, source.shape)
        row_count = row_counts[0] if row_counts else cgutils.intp_t(1)
        data = builder.gep(source.data, [arguments[1]])
        tile = cgutils.make_anonymous_struct(builder, [source.meminfo, data, row_count, column_count])
        context.nrt.incref(builder, _TILE, tile)
        return tile

    return (_TILE(array, types.intp), emit_view) if _is_contiguous(array) else None


@intrinsic  # type: ignore[untyped-decorator]
def load_lanes(typing_context: Any, arrays: Any, index: Any) -> Any:
    """Return the `Lanes` that start at `index` of a C-ordered float64 array, or a tuple for a tuple of such `arrays`.

    Genes are on the last axis. Lanes beyond its end repeat the first lane, so any number of genes is allowed.
    """
    is_tuple = isinstance(arrays, types.UniTuple)
    array_type = arrays.dtype if is_tuple else arrays

    def emit_loads(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        results = []
        for value in cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else [arguments[0]]:
            pointer, mask = _emit_masked_pointer(context, builder, array_type, value, arguments[1], 0)
            padding = emit_broadcast(builder, context.get_value_type(LANES_TYPE), builder.load(pointer))
            results.append(_emit_llvm_call(builder, "load", padding.type, [pointer, mask, padding]))
        return context.make_tuple(builder, signature.return_type, results) if is_tuple else results[0]

    return_type = types.UniTuple(LANES_TYPE, len(arrays)) if is_tuple else LANES_TYPE
    return (return_type(arrays, _get_index_type(array_type)), emit_loads) if _is_contiguous(array_type) else None


@intrinsic  # type: ignore[untyped-decorator]
def store_lanes(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """Write `Lanes` into a C-ordered float64 `array` from `index`, or a tuple of them into consecutive rows.

    Genes are on the last axis. Lanes beyond its end are not written.
    """
    is_tuple = isinstance(values, types.BaseTuple)

    def emit_stores(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for row, value in enumerate(cgutils.unpack_tuple(builder, arguments[2]) if is_tuple else [arguments[2]]):
            pointer, mask = _emit_masked_pointer(context, builder, array, arguments[0], arguments[1], row)
            _emit_llvm_call(builder, "store", ir.VoidType(), [value, pointer, mask])

    value_type = types.UniTuple(LANES_TYPE, len(values)) if is_tuple else LANES_TYPE
    return (types.void(array, _get_index_type(array), value_type), emit_stores) if _is_contiguous(array) else None


@inlined
def fill_tile(tile: Tile, value: float) -> None:
    """Set every lane of every row of `tile` to `value`."""
    for row in range(len(tile)):
        tile[row] = value


@subroutine
def gather_tile(
    matrix: Counts | Singles, rows: Indices, start: int, stop: int, columns: Indices, tile: Tile, padding: float
) -> None:
    """Copy `matrix[rows[start + lane], columns[index]]` to `tile[index, lane]`. Lanes from `stop` on get `padding`."""
    if stop - start < LANE_COUNT:
        fill_tile(tile, padding)
    for position in range(start, stop if stop - start < LANE_COUNT else start + LANE_COUNT):
        row = np.uintp(rows[position])  # unsigned, to avoid a wraparound check
        for index in range(len(columns)):
            tile[index, position - start] = matrix[row, np.uintp(columns[index])]


def _is_contiguous(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"


def _get_index_type(array: Any) -> Any:
    return types.intp if array.ndim == 1 else types.UniTuple(types.intp, array.ndim)


def _emit_masked_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, row_offset: int) -> Any:
    """Emit a pointer to `row_offset` rows below `index` of `array`, and the mask of the lanes within that row."""
    fields = context.make_array(array_type)(context, builder, array)
    indices = [index] if array_type.ndim == 1 else cgutils.unpack_tuple(builder, index)
    column_count, start = builder.extract_value(fields.shape, array_type.ndim - 1), indices[-1]
    pointer = cgutils.get_item_pointer(context, builder, array_type, fields, indices)
    pointer = builder.gep(pointer, [builder.mul(column_count, cgutils.intp_t(row_offset))])
    lanes = ir.VectorType(cgutils.intp_t, LANE_COUNT)(list(range(LANE_COUNT)))
    remaining_count = emit_broadcast(builder, lanes.type, builder.sub(column_count, start))
    return pointer, builder.icmp_signed("<", lanes, remaining_count)


def _emit_llvm_call(builder: Any, operation: str, return_type: Any, operands: list[Any]) -> Any:
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    name = f"llvm.masked.{operation}.v{LANE_COUNT}f64.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)


def _emit_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a pointer to the `Lanes` or the float at the (tile, index) that `arguments` starts with."""
    data, stride = (builder.extract_value(arguments[0], field) for field in (1, 3))
    if signature.args[1] == types.intp:
        row = builder.gep(data, [builder.mul(arguments[1], stride)])
        return builder.bitcast(row, context.get_value_type(LANES_TYPE).as_pointer())
    row, lane = cgutils.unpack_tuple(builder, arguments[1])
    return builder.gep(data, [builder.add(builder.mul(row, stride), lane)])


def _register_indexing(index_class: Any, index_type: Any, element_type: Any) -> None:
    def infer_load(tile: Any, index: Any) -> Any:
        return element_type(_TILE, index_type) if tile == _TILE and isinstance(index, index_class) else None

    def infer_store(tile: Any, index: Any, value: Any) -> Any:
        return types.void(_TILE, index_type, element_type) if infer_load(tile, index) else None

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_element_pointer(context, builder, signature, arguments), align=_FLOAT_BYTES)

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_element_pointer(context, builder, signature, arguments), align=_FLOAT_BYTES)

    type_callable(operator.getitem)(lambda context: infer_load)
    type_callable(operator.setitem)(lambda context: infer_store)
    lower_builtin(operator.getitem, _TILE, index_type)(emit_load)
    lower_builtin(operator.setitem, _TILE, index_type, element_type)(emit_store)


_register_indexing(types.Integer, types.intp, LANES_TYPE)
_register_indexing(types.BaseTuple, types.UniTuple(types.intp, 2), types.float64)
type_callable(len)(lambda context: lambda tile: types.intp if tile == _TILE else None)
lower_builtin(len, _TILE)(lambda context, builder, _, arguments: builder.extract_value(arguments[0], 2))
