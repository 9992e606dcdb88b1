"""Turns a JAX function of one observation into an ONNX model of a batch.

Whatever depends on no input is computed here, and calls and loops are written out. jax2onnx (0.17)
gives invalid models for the LSTM and for `rainbow`, and would bring Flax and Orbax with it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from tolman.tools.export.graph import Graph, Operand, Value
from tolman.tools.export.policy import Port
from tolman.tools.export.rules import NoRuleError, translate

_UNCHANGED = {"copy", "optimization_barrier", "stop_gradient"}
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_REARRANGEMENTS = {"dynamic_slice", "gather", "rev", "split", "tile", "unstack"}


def convert(function: Callable[..., Any], inputs: Sequence[Port], outputs: Sequence[Port]) -> Any:
    graph = Graph(inputs)
    given = [graph.cast(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in graph.inputs]
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in given))
    return graph.model(_run(graph, traced, given), outputs)


def _run(graph: Graph, closed: Any, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr = closed.jaxpr
    known: dict[Any, Operand] = dict(zip(jaxpr.invars, arguments, strict=True))
    known |= {var: np.asarray(x) for var, x in zip(jaxpr.constvars, closed.consts, strict=True)}

    def read(var: Any) -> Operand:
        dtype = var.aval.dtype
        return np.asarray(var.val, dtype) if isinstance(var, Literal) else known[var]

    needed, equations = {v for v in jaxpr.outvars if not isinstance(v, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(v for v in equation.invars if not isinstance(v, Literal))
            equations.append(equation)
    for equation in reversed(equations):
        results = _apply(graph, equation, [read(var) for var in equation.invars])
        for var, result in zip(equation.outvars, results, strict=True):
            is_name = isinstance(result, str)
            known[var] = Value(result, var.aval.shape, var.aval.dtype) if is_name else result
    return [read(var) for var in jaxpr.outvars]


def _apply(graph: Graph, equation: Any, operands: list[Any]) -> list[Any]:
    name, params = equation.primitive.name, equation.params
    shapes = [var.aval.shape for var in equation.outvars]
    if not any(map(math.prod, shapes)):
        return [np.zeros(var.aval.shape, var.aval.dtype) for var in equation.outvars]
    if name in _UNCHANGED:
        return operands
    if name in _CALLS:
        return _run(graph, params.get("jaxpr") or params["call_jaxpr"], operands)
    if name == "platform_index":  # the plain branch, not the one that is arranged for a CPU
        return [np.array(params["platforms"].index(None), np.int32)]
    if name == "cond" and not isinstance(operands[0], Value):
        return _run(graph, params["branches"][int(operands[0])], operands[1:])
    if name == "scan":
        return _unroll(graph, params, operands, shapes)
    if not any(isinstance(operand, Value) for operand in operands):
        return _evaluate(equation, operands)
    x, *places = operands
    if name in _REARRANGEMENTS and not any(isinstance(place, Value) for place in places):
        numbered = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
        flat = graph.reshape(x, [numbered.size])
        return [
            graph.node("Gather", flat, taken, axis=1) if taken.size else taken.astype(x.dtype)
            for taken in _evaluate(equation, [numbered, *places])
        ]
    if len(shapes) > 1:
        raise NoRuleError(name)
    params = {key: value for key, value in params.items() if key != "shape"}
    return [translate(graph, name, operands, shapes[0], **params)]


def _evaluate(equation: Any, operands: list[Any]) -> list[np.ndarray[Any, Any]]:
    result = equation.primitive.bind(*operands, **equation.params)
    return [np.asarray(each) for each in jax.tree.leaves(result)]


def _unroll(graph: Graph, params: dict[str, Any], operands: list[Any], shapes: Any) -> list[Any]:
    """What keeps its shape is fixed or carried. Versions of JAX say so in different ways."""
    body, length = params["jaxpr"], params["length"]
    carried = sum(a == b.shape for a, b in zip(shapes, body.out_avals, strict=True))
    whole = sum(a.shape == b.shape for a, b in zip(operands, body.in_avals, strict=True))
    fixed, carry, rows = operands[: whole - carried], operands[whole - carried : whole], {}

    def row(x: Operand, index: int) -> Operand:
        if not isinstance(x, Value):
            return np.asarray(x[index])
        return Value(graph.node("Gather", x, np.int64(index), axis=1), x.shape[1:], x.dtype)

    for index in range(length)[:: -1 if params["reverse"] else 1]:
        results = _run(graph, body, [*fixed, *carry, *(row(x, index) for x in operands[whole:])])
        carry, rows[index] = results[:carried], results[carried:]
    columns = zip(*(rows[index] for index in range(length)), strict=True)
    return [*carry, *(translate(graph, "stack", list(column), (), axis=0) for column in columns)]
