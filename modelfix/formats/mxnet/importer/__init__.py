"""MXNet's symbol JSON and `.params`, read and written without MXNet.

`load` is the entry. The modules beside it locate, parse and write the two files.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Finding, Refusal
from modelfix.core.graph import Model, Node, Role, Value, Weight
from modelfix.core.links import refuse_foreign_links
from modelfix.formats.mxnet.graph.attributes import integer
from modelfix.formats.mxnet.graph.records import NodeRecord
from modelfix.formats.mxnet.graph.variables import (
    auxiliary_states,
    describe_variables,
    saved_inputs,
)
from modelfix.formats.mxnet.importer.arrays import ParamsWeight
from modelfix.formats.mxnet.importer.locate import epoch_assumptions, files_with, weights_for
from modelfix.formats.mxnet.importer.params import params_bytes, read_params
from modelfix.formats.mxnet.importer.structural_keys import is_structural, structural_readings
from modelfix.formats.mxnet.importer.symbol import read_symbol
from modelfix.formats.mxnet.importer.symbol_writer import symbol_bytes


@dataclass(eq=False, kw_only=True)
class MXNetModel(Model):
    """A symbol JSON with the arrays of its `.params` file."""

    format = "mxnet"
    scope_separator = "_"

    def bind_weights(self) -> None:
        """Give each variable the weight of its name, unless that seems to be a saved batch."""
        fed = saved_inputs(self.graph, {weight.key for weight in self.weights})
        super().bind_weights()
        for variable in fed:
            variable.role, variable.weight = Role.INPUT, None

    def readings_by_order(self, variables: list[Node]) -> list[dict[str, Weight]]:
        return structural_readings(variables, self.weights) if is_structural(self.weights) else []

    def output_names(self, node: Node, name: str) -> list[str]:
        if node.is_variable:
            return []
        numbered = range(0)
        with suppress(KeyError, ValueError):
            # The cap keeps a damaged `num_outputs` from making a huge list.
            numbered = range(min(integer(node.attributes["num_outputs"]), len(self.graph.nodes)))
        return [f"{name}_output{number}" for number in ("", *numbered)]

    def identity(self, value: Value, name: str) -> Node:
        return Node("_copy", name, inputs=[value], native=NodeRecord())

    def other_weights(self, names: Iterable[str]) -> Path | None:
        bound = [node.name for node in self.graph.variables if node.weight]
        fitting = files_with(self.path.parent, [*names, *bound])
        return fitting[-1] if fitting else None

    def files(self) -> dict[str, Iterable[bytes]]:
        files: dict[str, Iterable[bytes]] = {self.path.name: [symbol_bytes(self.graph)]}
        if self.weights_path:
            files[self.weights_path.name] = params_bytes(self._marked_weights())
        return files

    def _marked_weights(self) -> list[ParamsWeight]:
        """Return the weights to write. If any key changed, all bare keys get `arg:` or `aux:`.

        Every MXNet loader accepts keys with those markers.
        """
        weights = [weight for weight in self.weights if isinstance(weight, ParamsWeight)]
        if all(weight.key == weight.stored_key for weight in weights):
            return weights
        states = {node.weight for node in auxiliary_states(self.graph)}
        return [
            replace(weight, marker=weight.marker or ("aux:" if weight in states else "arg:"))
            for weight in weights
        ]


def load(path: Path, params: Path | None = None) -> MXNetModel:
    """Return the model in a symbol JSON, with the weights in `params` or in a file beside it.

    Raises one `Refusal` with the faults of both files.
    """
    if params and not params.is_file():
        raise Refusal(WRONG_OPTION.unfixed(f"--params {params}: there is no such file"))
    faults: list[Finding] = []
    assumptions = [] if params else epoch_assumptions(path)
    try:
        graph = read_symbol(path)
        describe_variables(graph)
        parameters = [node.name for node in graph.variables if node.role is Role.PARAMETER]
    except Refusal as refusal:
        faults, parameters = [*refusal.findings], []
    try:
        if not params and (params := weights_for(path, parameters)):
            refuse_foreign_links(path, [params])
        weights = read_params(params) if params else []
    except Refusal as refusal:
        faults += refusal.findings
    if faults:
        raise Refusal(*faults)
    model = MXNetModel(path=path, graph=graph, weights_path=params, weights=[*weights])
    model.assumptions += assumptions
    model.bind_weights()
    return model
