"""Compute the values of a loop's step for all steps at once, with ONNX's layers for its cells."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from modelfix.core.graph import Node, Value
from modelfix.export.arrays import Array
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, matmul
from modelfix.export.recurrent import Cell, fused_layer
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.families.control_flow import with_rows
from modelfix.formats.tensorflow.operators.lists import TensorList
from modelfix.formats.tensorflow.operators.recurrence.cells import Recognised, recognise
from modelfix.formats.tensorflow.operators.recurrence.masks import Mask
from modelfix.formats.tensorflow.operators.recurrence.step_values import Columns, NotALayer, dense
from modelfix.formats.tensorflow.operators.recurrence.variables import Choice, Loop
from modelfix.formats.tensorflow.operators.values import Operand, from_dims, stored

# For each operator that reads one element: which of its inputs is the list.
_READS = {"TensorListGetItem": 0, "TensorArrayReadV3": 2}


def without_loop(onnx: Builder, loop: Loop, inputs: Sequence[Operand]) -> list[Operand]:
    """Return the outputs of a While node. Raise `NotALayer` unless all follow from its cells."""
    sequences, outputs = _Sequences(onnx, loop), [*inputs]
    for port in loop.counters:
        outputs[port] = from_dims(onnx, loop.count, loop.step.tensor(loop.arguments[port]).dtype)
    for port, write in loop.writes.items():
        elements = inputs[port]
        assert isinstance(elements, TensorList)
        outputs[port] = sequences.written(elements, write)
    for port, states in loop.states.items():
        outputs[port] = concat([sequences.final(state) for state in states], 1)
    return outputs


class _Sequences:
    """Each sequence is (steps, batch, width).

    One that is asked for `under` a choice need be right only in the steps that the choice counts.
    """

    def __init__(self, onnx: Builder, loop: Loop) -> None:
        self._onnx, self._loop, self._step = onnx, loop, loop.step
        self._cells: dict[Columns, Recognised] = {}
        for new in dict.fromkeys(loop.updates.values()):
            if cell := recognise(loop.step, new, loop.updates):
                self._cells[new] = cell
        if not self._cells:
            raise NotALayer
        seen = [*loop.updates, *loop.updates.values()]
        batches = [loop.step.tensor(each.value).shape[:1] for each in seen]
        (self._batch,) = reduce(onnx.broadcast, batches)
        # The length of a list that is read, which the examples' lengths should not exceed.
        self._time: Dim | None = None
        self._masks: dict[Choice, Mask] = {}
        self._outputs: dict[Columns, Tensor | None] = {}
        self._finals: dict[Columns, Tensor] = {}
        for new in self._cells:
            self._run(new)

    def final(self, state: Columns) -> Tensor:
        """Return a state after the last step."""
        return self._finals.get(state) or self._last(self._after(state), self._first(state))

    def written(self, elements: TensorList, write: Node) -> TensorList:
        """Return a list after each step has written to it, at its own index or all at one."""
        _, index, item = write.inputs[:3]
        rows = self._of(self._step.whole(item), None)
        if self._loop.is_counter(index):
            return with_rows(elements, rows, write)
        if self._step.number(index) != 0 or elements.length != 1 or elements.items:
            raise NotALayer
        return elements.holding(self._last(rows, rows.like(0)).unsqueeze(0))

    def _last(self, rows: Tensor, before: Tensor) -> Tensor:
        count = self._loop.count
        if self._onnx.space.is_measured(count):  # There may be no step.
            rows, count = concat([before.expand((1, *rows.shape[1:])), rows], 0), count + 1
        return rows.narrow(0, count - 1, count).squeeze(0)

    def _first(self, x: Columns) -> Tensor:
        return self._step.tensor(x.value).narrow(1, x.start, x.stop).expand((self._batch, x.width))

    def _after(self, state: Columns) -> Tensor:
        """Return a state's value after each step."""
        choice = self._loop.choices.get(state)
        new = self._of(self._loop.updates[state], choice)
        return self._mask(choice).held(new, self._first(state)) if choice else new

    def _of(self, x: Columns, under: Choice | None) -> Tensor:
        """Return a value of the step, in each step."""
        step, node, shape = self._step, x.value.node, (self._loop.count, self._batch, x.width)
        if node not in step.varying:
            return self._first(x).unsqueeze(0).expand(shape)
        if node.op in _READS:
            return self._read(x.value).narrow(2, x.start, x.stop).expand(shape)
        if x in self._cells:
            if self._loop.choices.get(self._cells[x].states[0]) not in (None, under):
                raise NotALayer
            return self._run(x)
        if node.op == "ZerosLike":
            return self._first(x).like(0).expand(shape)
        if len(parts := step.parts(x)) > 1:
            return concat([self._of(part, under) for part in parts], 2)
        if selection := self._loop.selection(x):
            return self._selected(*selection, under)
        if (found := step.activation(x)) and not found[0].slope:
            return self._of(found[1], under).apply(found[0].name)
        terms, bias = step.affine(x)
        if x in terms:
            raise NotALayer
        total = self._constant(bias, x).expand(shape)
        for source, factor in terms.items():
            values, weights = self._of(source, under), self._constant(factor, x)
            total += matmul(values, weights) if factor.ndim == 2 else values * weights
        return total

    def _selected(
        self, choice: Choice, one: Columns, other: Columns, under: Choice | None
    ) -> Tensor:
        loop = self._loop
        if loop.choices.get(other) == choice and loop.updates[other] == one:
            return self._after(other)
        if choice == under:
            return self._of(one, choice)
        return self._mask(choice).chosen(self._of(one, choice), self._of(other, under))

    def _read(self, value: Value) -> Tensor:
        """Return what the steps read, each at its own index, from a list that does not change."""
        node = value.node
        source = node.inputs[_READS[node.op]]
        if source.node in self._step.varying or not self._loop.is_counter(node.inputs[1]):
            raise NotALayer
        elements = self._step.traced[source.node][source.port]
        if not isinstance(elements, TensorList) or not elements.items or elements.shapes:
            raise NotALayer
        self._onnx.at_least(elements.length, self._loop.count, "it reads past the end of a list")
        self._time = elements.length
        items = elements.items.narrow(0, 0, self._loop.count)
        return items.reshape((self._loop.count, *self._step.tensor(value).shape))

    def _mask(self, choice: Choice) -> Mask:
        if choice not in self._masks:
            node, count = choice.value.node, self._loop.count
            is_length = node.op in ("GreaterEqual", "Less") and self._loop.is_counter(
                node.inputs[0]
            )
            if is_length and node.inputs[1].node not in self._step.varying:
                lengths = self._step.tensor(node.inputs[1])
                if self._time is not None:
                    self._onnx.used_as(lengths, "length", self._time)
                valid = arange(self._onnx, count, lengths.dtype).unsqueeze(1) < lengths.flatten()
            elif node.op in _READS:
                valid = self._read(choice.value).flatten(1)
            else:
                raise NotALayer
            self._masks[choice] = Mask(valid.expand((count, self._batch)), is_length)
        return self._masks[choice]

    def _run(self, new: Columns) -> Tensor:
        """Return the output of the cell whose h this is, and record its final states."""
        if new not in self._outputs:
            self._outputs[new] = None
            self._outputs[new] = self._layer(self._cells[new])
        if not (output := self._outputs[new]):  # The cell's input depends on its own output.
            raise NotALayer
        return output

    def _layer(self, cell: Recognised) -> Tensor:
        h = cell.states[0]
        choice, *others = {self._loop.choices.get(state) for state in cell.states}
        sources = [*dict.fromkeys(x for gate in cell.gates for x in gate.terms if x != h)]
        if others or not sources:
            raise NotALayer

        def weights(of: Sequence[Columns]) -> Tensor:
            blocks = [
                [
                    dense(gate.terms.get(x, np.zeros((x.width, h.width), "float32")))
                    for gate in cell.gates
                ]
                for x in of
            ]
            return self._constant(np.block(blocks).T, h)

        biases = np.zeros((2, len(cell.gates), h.width))
        biases[0] = [gate.bias for gate in cell.gates]
        if cell.reset_bias is not None:
            biases[1, -1] = cell.reset_bias
        parameters = Cell(
            weights(sources), weights([h]), *(self._constant(b.ravel(), h) for b in biases)
        )
        x, mask = (
            concat([self._of(each, choice) for each in sources], 2),
            choice and self._mask(choice),
        )
        y, *ends = fused_layer(
            cell.op,
            mask.packed(x) if mask else x,
            [parameters],
            [self._first(state).unsqueeze(0) for state in cell.states],
            mask.lengths if mask else None,
            None if cell.peepholes is None else self._constant(cell.peepholes[None], h),
            **cell.attributes(),
        )
        self._finals |= {
            state: end.squeeze(0) for state, end in zip(cell.states, ends, strict=True)
        }
        return mask.unpacked(y) if mask else y

    def _constant(self, array: Array, like: Columns) -> Tensor:
        result = stored(self._onnx, array.astype(self._step.tensor(like.value).dtype))
        assert isinstance(result, Tensor)
        return result
