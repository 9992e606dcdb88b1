"""Builds an ONNX graph in which every tensor has a batch axis before those that JAX traced."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tolman.tools.export.policy import Port

_OPSET, _IR_VERSION = 18, 8
_BATCH = "batch"


@dataclass(frozen=True)
class Value:
    """A tensor [batch, *shape] that depends on the inputs. A constant is a NumPy array."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


Operand = Value | np.ndarray[Any, Any]


class Graph:
    def __init__(self, inputs: Sequence[Port]) -> None:
        self._ports, self._count = inputs, 0
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.inputs = [Value(*port) for port in inputs]

    def node(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """Gives the output's name. An operand is a value, a name, or a constant."""
        names = [self._name_of(operand) for operand in operands]
        output = self._fresh(kind)
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        return Value(self.node("Reshape", x, [-1, *shape]), tuple(shape), x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape, moved = tuple(x.shape[i] for i in order), [i for i in order if x.shape[i] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return Value(self.node("Transpose", x, perm=[0, *shifted(order)]), shape, x.dtype)

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return Value(self.node("Cast", x, to=kind), x.shape, np.dtype(dtype))

    def batched(self, x: Operand) -> Value:
        """A constant, repeated for each of the batch."""
        if isinstance(x, Value):
            return x
        count = self.node("Shape", self.inputs[0], end=1)
        shape = self.node("Concat", count, list(x.shape), axis=0) if x.ndim else count
        return Value(self.node("Expand", x[None], shape), x.shape, x.dtype)

    def model(self, results: Sequence[Operand], outputs: Sequence[Port]) -> Any:
        for result, port in zip(results, outputs, strict=True):
            name = self.cast(self.batched(result), port.dtype).name
            self._nodes.append(helper.make_node("Identity", [name], [port.name]))
        declared = ([_declare(port) for port in ports] for ports in (self._ports, outputs))
        graph = helper.make_graph(self._nodes, "policy", *declared, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Value | str):
            return operand if isinstance(operand, str) else operand.name
        array = np.array(operand, np.int64 if isinstance(operand, list) else None)
        self._constants.append(numpy_helper.from_array(array, self._fresh("constant")))
        return str(self._constants[-1].name)

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"


def shifted(axes: Sequence[int]) -> list[int]:
    """JAX's axes, behind the batch."""
    return [int(axis) + 1 for axis in axes]


def _declare(port: Port) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(port.dtype)
    return helper.make_tensor_value_info(port.name, kind, [_BATCH, *port.shape])
