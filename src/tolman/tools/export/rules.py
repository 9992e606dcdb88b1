"""Each of JAX's primitives that a policy may use, in ONNX."""

import math
from collections.abc import Callable
from string import ascii_lowercase
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tolman.tools.export.graph import Graph, Operand, Value, shifted

_ELEMENTWISE = {
    name.lower(): name
    for name in [
        "Abs",
        "Add",
        "And",
        "Ceil",
        "Cos",
        "Div",
        "Erf",
        "Exp",
        "Floor",
        "Log",
        "Max",
        "Min",
        "Mul",
        "Neg",
        "Not",
        "Or",
        "Pow",
        "Round",
        "Sign",
        "Sin",
        "Sqrt",
        "Sub",
        "Tanh",
        "Xor",
    ]
} | {"logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "gt": "Greater"}
_ELEMENTWISE |= {"le": "LessOrEqual", "ge": "GreaterOrEqual"}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_ONE = np.float32(1)


class NoRuleError(Exception):
    """A primitive, or a use of one, that has no translation."""


def translate(graph: Graph, name: str, operands: list[Any], shape: Any, **params: Any) -> Any:
    """The result, of `shape` behind the batch: a value, or the name of one."""
    if name in _REDUCTIONS:
        return graph.node(_REDUCTIONS[name], operands[0], shifted(params["axes"]), keepdims=0)
    if name in _RULES:
        return _RULES[name](graph, *operands, out=shape, **params)
    # A number of each observation has to meet arrays at their batch axis.
    x = [
        graph.reshape(each, [1] * len(shape))
        if isinstance(each, Value) and not each.shape
        else each
        for each in operands
    ]
    if name in _ELEMENTWISE:
        return graph.node(_ELEMENTWISE[name], *x)
    if name in _COMPOSED:
        return _COMPOSED[name](graph.node, *x, **params)
    raise NoRuleError(name)


def _select(node: Callable[..., str], which: Any, *cases: Any) -> str:
    if which.dtype != bool:
        raise NoRuleError("select_n among more than two cases")
    if cases[0].dtype == bool:  # onnxruntime has no Where for flags
        return node("Or", node("And", which, cases[1]), node("And", node("Not", which), cases[0]))
    if cases[0].dtype.name in ("int8", "int16", "uint16", "uint32"):  # nor for these
        wide = [node("Cast", case, to=TensorProto.INT64) for case in cases]
        own = helper.np_dtype_to_tensor_dtype(cases[0].dtype)
        return node("Cast", node("Where", which, wide[1], wide[0]), to=own)
    return node("Where", which, cases[1], cases[0])


_COMPOSED: dict[str, Callable[..., str]] = {
    "ne": lambda node, a, b: node("Not", node("Equal", a, b)),
    "square": lambda node, x: node("Mul", x, x),
    "integer_pow": lambda node, x, y: node("Pow", x, np.array(y, x.dtype)),
    "rsqrt": lambda node, x, **_: node("Reciprocal", node("Sqrt", x)),
    "log1p": lambda node, x, **_: node("Log", node("Add", x, _ONE)),
    "expm1": lambda node, x, **_: node("Sub", node("Exp", x), _ONE),
    "erfc": lambda node, x: node("Sub", _ONE, node("Erf", x)),
    "clamp": lambda node, low, x, high: node("Min", node("Max", x, low), high),
    "select_n": _select,
}


def _broadcast(graph: Graph, x: Value, out: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sides = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.reshape(x, [sides.get(axis, 1) for axis in range(len(out))])
    return x if x.shape == out else graph.node("Expand", x, [1, *out])


def _reshape(graph: Graph, x: Value, out: Any, **_: Any) -> Value:
    return graph.reshape(x, out)


def _slice(
    graph: Graph, x: Value, start_indices: Any, limit_indices: Any, strides: Any, **_: Any
) -> str:
    axes, steps = shifted(range(len(x.shape))), list(strides or [1] * len(x.shape))
    return graph.node("Slice", x, list(start_indices), list(limit_indices), axes, steps)


def _pad(graph: Graph, x: Value, filling: Operand, padding_config: Any, **_: Any) -> Any:
    before, after, between = zip(*padding_config, strict=True)
    if any(between) or isinstance(filling, Value):
        raise NoRuleError("pad between entries")
    return graph.node("Pad", x, [0, *before, 0, *after], filling) if any(before + after) else x


def _concatenate(graph: Graph, *parts: Operand, dimension: int, **_: Any) -> str:
    filled = (graph.batched(part) for part in parts if math.prod(part.shape))
    return graph.node("Concat", *filled, axis=dimension + 1)


def _stack(graph: Graph, *parts: Operand, axis: int, **_: Any) -> str:
    apart = (graph.node("Unsqueeze", graph.batched(part), [axis + 1]) for part in parts)
    return graph.node("Concat", *apart, axis=axis + 1)


def _argmax(graph: Graph, x: Value, out: Any, axes: Any, index_dtype: Any) -> Value:
    found = graph.node("ArgMax", x, axis=axes[0] + 1, keepdims=0)
    return graph.cast(Value(found, out, np.dtype(np.int64)), index_dtype)


def _dot(graph: Graph, a: Operand, b: Operand, out: Any, dimension_numbers: Any, **_: Any) -> Any:
    summed, shared = dimension_numbers
    free = [
        [axis for axis in range(len(x.shape)) if axis not in (*summed[side], *shared[side])]
        for side, x in enumerate((a, b))
    ]
    if shared[0] or (isinstance(a, Value) and isinstance(b, Value)):
        left, right = (list(ascii_lowercase[n : n + len(x.shape)]) for n, x in ((0, a), (12, b)))
        for mine, theirs in zip((*summed[0], *shared[0]), (*summed[1], *shared[1]), strict=True):
            right[theirs] = left[mine]
        result = [left[axis] for axis in (*shared[0], *free[0])] + [right[i] for i in free[1]]
        equation = "z{},z{}->z{}".format(*map("".join, (left, right, result)))
        return graph.node("Einsum", graph.batched(a), graph.batched(b), equation=equation)
    # Rows times a constant matrix is the product that every runtime does well.
    side = int(isinstance(b, Value))
    x, weights = (b, a) if side else (a, b)
    assert isinstance(x, Value)
    assert not isinstance(weights, Value)
    matrix = weights.transpose(*summed[1 - side], *free[1 - side])
    x, kept = graph.transpose(x, [*free[side], *summed[side]]), len(free[side])
    width, shape = math.prod(x.shape[kept:]), x.shape[:kept] + matrix.shape[len(summed[side]) :]
    rows = graph.node("MatMul", graph.node("Reshape", x, [-1, width]), matrix.reshape(width, -1))
    y = Value(graph.node("Reshape", rows, [-1, *shape]), shape, x.dtype)
    return graph.transpose(y, [*range(kept, len(shape)), *range(kept)]) if side else y


def _convolve(graph: Graph, x: Operand, weights: Operand, out: Any, **params: Any) -> Value:
    if not isinstance(x, Value) or isinstance(weights, Value) or set(params["lhs_dilation"]) != {1}:
        raise NoRuleError("a transposed convolution, or one with computed weights")
    given, kernel, wanted = params["dimension_numbers"]
    x, shape = graph.transpose(x, given), tuple(out[axis] for axis in wanted)
    y = graph.node(
        "Conv",
        graph.node("Reshape", x, [-1, *x.shape[1:]]),
        weights.transpose(kernel),
        strides=params["window_strides"],
        pads=[pad for side in zip(*params["padding"], strict=True) for pad in side],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    in_order = Value(graph.node("Reshape", y, [-1, *shape]), shape, x.dtype)
    return graph.transpose(in_order, np.argsort(wanted).tolist())


def _pool(kind: str) -> Callable[..., str]:
    def pool(graph: Graph, x: Value, out: Any, window_dimensions: Any, **params: Any) -> str:
        windows, strides, padding = window_dimensions, params["window_strides"], params["padding"]
        lead = min(i for i, each in enumerate(zip(windows, strides, strict=True)) if each != (1, 1))
        pads = [pad for side in zip(*padding[lead:], strict=True) for pad in side]
        options = {"count_include_pad": 1} if kind == "AveragePool" else {}
        planes = graph.node("Reshape", x, [-1, math.prod(x.shape[:lead]), *x.shape[lead:]])
        y = graph.node(
            kind, planes, kernel_shape=windows[lead:], strides=strides[lead:], pads=pads, **options
        )
        y = graph.node("Mul", y, np.float32(math.prod(windows))) if options else y
        return graph.node("Reshape", y, [-1, *out])

    return pool


def _look_up(graph: Graph, table: Operand, index: Value, out: Any, **params: Any) -> str:
    """Rows of a constant table. A gather at constant places never gets here."""
    numbers = params["dimension_numbers"]
    takes_rows = numbers.start_index_map == (0,) and params["slice_sizes"] == (1, *table.shape[1:])
    if isinstance(table, Value) or not takes_rows:
        raise NoRuleError("gather at computed places")
    return graph.node("Reshape", graph.node("Gather", table, index), [-1, *out])


_RULES: dict[str, Callable[..., Any]] = {
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda graph, x, new_dtype, **_: graph.cast(x, new_dtype),
    "dot_general": _dot,
    "gather": _look_up,
    "pad": _pad,
    "reduce_window_max": _pool("MaxPool"),
    "reduce_window_sum": _pool("AveragePool"),
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": _reshape,
    "stack": _stack,
    "transpose": lambda graph, x, permutation, **_: graph.transpose(x, permutation),
}
