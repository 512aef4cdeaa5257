"""Build an ONNX graph from Python expressions."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer import __version__
from mercer._utils.arrays import Array, narrowed
from mercer._utils.checks import require

OPSET, ML_OPSET, IR_VERSION = 18, 3, 8
LARGEST_FILE = 2**31 - 2**24  # bytes; a protobuf message ends at 2 GiB
SMALL_CONSTANT = 1024  # numbers, which are stored as they are
CHUNK_VALUES = 2**19  # in the largest tensor of one pass over some rows


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Arithmetic on it adds nodes to its graph."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that an array on the left defers to us

    def op(self, kind: str, *operands: Any, **attributes: Any) -> "Value":
        return self.graph.node(kind, self, *operands, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.graph.node("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("Gemm", other)  # the optimiser would round a factor beside a MatMul

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def sum(self, axis: int, keep: bool = False) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def take(self, indices: Any, axis: int = 1) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        return self.op("Where", chosen, otherwise)

    def cast(self, dtype: type) -> "Value":
        return self.op("Cast", to=self.graph.code_of(dtype))


class Graph:
    def __init__(self, reserved: Sequence[str]) -> None:
        """`reserved` are the names that the outputs may get."""
        self._onnx = require("onnx", "onnx", "Exporting to ONNX")
        self._helper = self._onnx.helper
        self._taken, self._numbers = {"", *reserved}, itertools.count()
        self._nodes: list[Any] = []
        self._unpacking: list[Any] = []  # the nodes that make constants, outside any loop
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []
        self._nearly_neutral: set[str] = set()  # lone constants that only float32 makes 0 or 1
        self._bytes, self._widest = 0, 1

    def code_of(self, dtype: Any) -> int:
        return int(self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: Any, shape: Sequence[int] = (), about: str = "") -> Value:
        """Declare an input with one entry of this shape for each row."""
        name = self._claim(name)
        self._inputs.append(self._declare(name, dtype, ["rows", *shape], about))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, shape: Sequence[int] = ()) -> None:
        self.output_like(self._declare(name, dtype, ["rows", *shape]), value)

    def node(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        names = [self.constant(operand).name for operand in operands]
        name = self._fresh()
        self._add_node(self._helper.make_node(kind, names, [name], **attributes))
        return Value(self, name)

    def constant(self, value: Any) -> Value:
        if isinstance(value, Value):
            return value
        array = np.asarray(value)
        array = array.astype(np.int64) if array.dtype == np.intp else array
        self.afford(array.shape, array.itemsize)
        if array.size > SMALL_CONSTANT and array.dtype.kind in "if":
            return self._packed(array)
        return self._stored(array)

    def _packed(self, array: Array) -> Value:
        """Store it without its zeros, or in a narrower type. A runtime unpacks it once, on loading."""
        flat, inside, self._nodes = array.reshape(-1), self._nodes, self._unpacking
        if np.count_nonzero(flat) < flat.size / 2:
            places = np.flatnonzero(flat)
            zero = self._onnx.numpy_helper.from_array(np.zeros(1, array.dtype))
            self._bytes += array.nbytes - flat[places].nbytes - places.nbytes  # as if it were whole
            zeros = self.node("ConstantOfShape", [flat.size], value=zero)
            value = zeros.op("ScatterElements", places, flat[places]).op("Reshape", array.shape)
        elif (narrow := narrowed(array)) is not array:
            self._bytes += array.nbytes - narrow.nbytes
            value = self._stored(narrow).cast(array.dtype.type)
        else:
            value = self._stored(array)
        self._nodes = inside
        return value

    def _stored(self, array: Array) -> Value:
        self._add_constant(self._onnx.numpy_helper.from_array(array, name := self._fresh()))
        return Value(self, name)

    def embed(self, model: Any, inputs: Sequence[Value]) -> dict[str, Value]:
        """Apply another model, whose inside gets new names. Return its outputs by their old ones."""
        inner = model.graph
        names = {old.name: new.name for old, new in zip(inner.input, inputs, strict=True)}
        inner = renamed(inner, names, self._fresh)
        self.afford([sum(each.ByteSize() for each in inner.initializer)], 1)
        for constant in inner.initializer:
            self._add_constant(constant)
        for node in inner.node:
            node.op_type = "Gemm" if node.op_type == "MatMul" else node.op_type  # as `@` does
            self._add_node(node)
        return {each.name: Value(self, names[each.name]) for each in model.graph.output}

    def output_like(self, declared: Any, value: Value) -> None:
        """Give an output the name, type and shape that another model declares."""
        self._nodes.append(self._helper.make_node("Identity", [value.name], [declared.name]))
        self._outputs.append(declared)

    def afford(self, shape: Sequence[int], itemsize: int = 8) -> None:
        """Refuse a constant that would not fit, unpacked, before anyone allocates it."""
        if (needed := self._bytes + itemsize * math.prod(shape)) > LARGEST_FILE:
            raise ValueError(
                f"This model cannot be exported to ONNX: a dense array of the shape {tuple(shape)} "
                f"brings it to {needed / 2**30:.1f} GiB, and a graph holds 2 GiB."
            )

    def holds(self, values_a_row: int) -> None:
        """Note the size of a tensor, from which `in_chunks` picks its number of rows."""
        self._widest = max(self._widest, values_a_row)

    def in_chunks(self, x: Value, body: Callable[[Value], list[Value]]) -> list[Value]:
        """Apply `body` to a few rows at a time, so that kernel blocks stay small in any batch.

        It takes a float64 matrix, and returns such matrices with the same number of rows.
        """
        outer, self._nodes = self._nodes, []
        chunk = Value(self, self._fresh())
        results = [each.op("Identity") for each in body(chunk)]
        inputs, outputs = (
            [self._declare(each.name, np.float64, [None, None]) for each in values]
            for values in ([chunk], results)
        )
        inner, self._nodes = self._helper.make_graph(self._nodes, "chunk", inputs, outputs), outer

        # Scan takes chunks of one size, so the rows are padded, to at least one.
        rows, most = x.op("Shape").take([0], axis=0), max(CHUNK_VALUES // self._widest, 1)
        at_least_one = rows.op("Max", [1])
        chunks = (at_least_one + np.array([most - 1])).op("Div", [most])
        size = (at_least_one + chunks - [1]).op("Div", chunks)
        spare = chunks.op("Mul", size) - rows
        padded = x.op("Pad", self.node("Concat", [0, 0], spare, [0], axis=0))
        stacked = padded.op("Reshape", chunks.op("Concat", size, [-1], axis=0))
        names = [self._fresh() for _ in results]
        scan = self._helper.make_node("Scan", [stacked.name], names, body=inner, num_scan_inputs=1)
        self._nodes.append(scan)
        matrices = [Value(self, name).op("Flatten", axis=2) for name in names]
        return [matrix.op("Slice", [0], rows, [0]) for matrix in matrices]

    def finish(self, about: str, properties: Mapping[str, str]) -> Any:
        helper = self._helper
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain for node in self._nodes):
            opsets.append(helper.make_opsetid("ai.onnx.ml", ML_OPSET))
        model = helper.make_model(
            helper.make_graph(
                self._unpacking + self._nodes,
                "mercer",
                self._inputs,
                self._outputs,
                self._constants,
            ),
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="mercer",
            producer_version=__version__,
            doc_string=about,
        )
        helper.set_model_props(model, dict(properties))
        return model

    def _add_constant(self, tensor: Any) -> None:
        self._bytes += tensor.ByteSize()
        self._constants.append(tensor)
        if tensor.data_type == tensor.DOUBLE and tensor.dims in ([], [1], [1, 1]):
            number = self._onnx.numpy_helper.to_array(tensor).item()
            if 0 < abs(number) < 1e-37 or 0 < abs(number - 1) < 1e-6:
                self._nearly_neutral.add(tensor.name)

    def _add_node(self, node: Any) -> None:
        """Add it in a form whose constants onnxruntime's optimiser cannot round to float32."""
        if node.op_type in ("Add", "Sub", "Mul", "Div") and node.input[1] in self._nearly_neutral:
            # The node would be dropped as doing nothing, unless it also adds a dimension.
            lone = Value(self, node.input[1]).op("Reshape", [1, 1, 1])
            stacked = Value(self, node.input[0]).op(node.op_type, lone)
            operands = [stacked.name, self.constant([0]).name]
            node = self._helper.make_node("Squeeze", operands, node.output)
        self._nodes.append(node)

    def _declare(self, name: str, dtype: Any, shape: Sequence[Any], about: str = "") -> Any:
        return self._helper.make_tensor_value_info(name, self.code_of(dtype), shape, about)

    def _fresh(self) -> str:
        return self._claim(f"t{next(self._numbers)}")

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def renamed(graph: Any, names: dict[str, str], fresh: Callable[[], str]) -> Any:
    """Return a copy whose tensors are called as `names` says. Others are added to it by `fresh`."""

    def new(name: str) -> str:
        if name and name not in names:  # an empty name is an omitted operand
            names[name] = fresh()
        return names.get(name, name)

    graphs = [result := copy.deepcopy(graph)]
    for each in graphs:
        for tensor in (*each.input, *each.output, *each.initializer, *each.value_info):
            tensor.name = new(tensor.name)
        for node in each.node:
            node.name = ""
            node.input[:], node.output[:] = [*map(new, node.input)], [*map(new, node.output)]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return result
