"""Edit an original symbol JSON as little as MXNet needs to run the part that was exported."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

_FIELDS = ("param", "attr", "attrs")
# MXNet's parser rejects a node that has any other field.
_NODE_KEYS = {"op", "name", "inputs", "control_deps", "subgraphs", "backward_source_id", *_FIELDS}
_TAKE_LABELS = (
    *("SoftmaxOutput", "Softmax", "SVMOutput"),
    *("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"),
)
_NEW_NAMES = {
    **{op: f"_contrib_{op}" for op in ("MultiBoxPrior", "MultiBoxDetection", "Proposal")},
    "CuDNNBatchNorm": "BatchNorm",
}


class EditedSymbol:
    """A symbol JSON, cut between `feeds` and `outputs` and made fit to run, as `document`.

    `feeds`, `outputs` and `inner` are `Place`s in JSON: `[[position, name], port, head]`. The
    `inner` tensors become further heads. `edits` lists the changes for the report, `fed_names` has
    the variable for each feed, and `labels` are the variables that only need a value of the right
    shape.
    """

    def __init__(
        self, document: Json, feeds: list[Any], outputs: list[Any], inner: list[Any]
    ) -> None:
        self.document = document
        self.edits: list[str] = []
        self.labels: set[str] = set()
        self._nodes: list[Json] = document["nodes"]
        self._names = {node["name"] for node in self._nodes}
        original_count = len(self._nodes)
        heads = [
            [position, port] if head is None else document["heads"][head][:2]
            for (position, _), port, head in outputs
        ]
        self.fed_names = [self._feed(at, name, port, heads) for (at, name), port, _ in feeds]
        heads += [[position, port] for (position, _), port, _ in inner]
        self._free_labels(self._needed(heads))
        self._spell_out_same_pooling(self._needed(heads))
        needed = self._needed(heads)
        if left_out := original_count - sum(position < original_count for position in needed):
            self.edits.append(f"left out the nodes that the outputs do not need ({left_out})")
        self._keep(sorted(needed), heads)
        self._tidy()
        self._modernise()
        self.float16 = self._widen()

    def _variable(self, name: str) -> int:
        """Add a variable under a free name like `name`, and return its position."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        self._nodes.append({"op": "null", "name": name, "inputs": []})
        return len(self._nodes) - 1

    def _feed(self, position: int, name: str, port: int, heads: list[list[int]]) -> str:
        """Return the name of the variable to feed. A new one replaces an operator's output."""
        if position < 0 or self._nodes[position]["op"] == "null":
            return name
        variable = self._variable(name)
        for edge in (*heads, *(edge for node in self._nodes for edge in node.get("inputs", []))):
            if edge[:2] == [position, port]:
                edge[:] = [variable, 0]
        self.edits.append(f"fed the output of {name}")
        return str(self._nodes[variable]["name"])

    def _free_labels(self, needed: set[int]) -> None:
        """Note each output layer's label. Replace one that is computed or declares a shape.

        MXNet wants a label of the right shape, though the forward pass does not read it.
        """
        for node in (self._nodes[position] for position in sorted(needed)):
            if node["op"] not in _TAKE_LABELS or len(node["inputs"]) < 2:
                continue
            label = self._nodes[node["inputs"][1][0]]
            if label["op"] != "null" or any("__shape__" in each for each in _attributes(label)):
                node["inputs"][1] = [self._variable(f"{node['name']}_label"), 0]
                label = self._nodes[-1]
                self.edits.append(f"gave {node['name']} a label of its own")
            self.labels.add(label["name"])

    def _spell_out_same_pooling(self, needed: set[int]) -> None:
        """Replace each pooling of the convention `same`, which fails a check in MXNet 1.9.1.

        Its windows start at every stride, and are cut off at the end. They are taken from a pooling
        that has all windows.
        """
        for node in (self._nodes[position] for position in sorted(needed)):
            given = {key: value for each in _attributes(node) for key, value in each.items()}
            if given.get("pooling_convention") != "same":
                continue
            pooling = {"op": node["op"], "name": node["name"], "inputs": node["inputs"]}
            pooling["attrs"] = given | {"pooling_convention": "valid"}
            node.clear()
            self.edits.append(f"spelled out the convention same of {pooling['name']}")
            if str(given.get("global_pool")).lower() in ("true", "1"):
                node |= pooling
                continue
            kernel, stride = (
                int(str(given.get(key, "")).strip("()[], L") or 1) for key in ("kernel", "stride")
            )
            pooling["attrs"] |= {"stride": "1", "pad": str(kernel - 1), "count_include_pad": "0"}
            self._nodes.append(pooling | {"name": f"{pooling['name']}_all"})
            before = "None, " * (1 if given.get("layout") == "NWC" else 2)
            ends = {"begin": kernel - 1, "end": None, "step": stride}
            node |= {"op": "slice", "name": pooling["name"], "inputs": [[len(self._nodes) - 1, 0]]}
            node["attrs"] = {key: f"({before}{value})" for key, value in ends.items()}

    def _needed(self, heads: list[list[int]]) -> set[int]:
        needed, pending = set(), [head[0] for head in heads]
        while pending:
            if (position := pending.pop()) not in needed:
                needed.add(position)
                pending += [edge[0] for edge in self._nodes[position].get("inputs", [])]
        return needed

    def _keep(self, positions: list[int], heads: list[list[int]]) -> None:
        """Reduce the document to the nodes at `positions`, and renumber its edges."""
        moved = {old: new for new, old in enumerate(positions)}
        nodes = [self._nodes[position] for position in positions]
        for node in nodes:
            node["inputs"] = [[moved[edge[0]], *edge[1:]] for edge in node.get("inputs", [])]
            node.pop("control_deps", None)
        self.document = {
            "nodes": nodes,
            "arg_nodes": [index for index, node in enumerate(nodes) if node["op"] == "null"],
            "heads": [[moved[position], port] for position, port in heads],
            **({"attrs": self.document["attrs"]} if "attrs" in self.document else {}),
        }

    def _tidy(self) -> None:
        """Remove unknown fields and turn attributes into strings, as MXNet's parser demands."""
        for node in _all_nodes(self.document):
            for key in sorted(node.keys() - _NODE_KEYS):
                self.edits.append(f"left out the field {key}")
                del node[key]
            for attributes in _attributes(node):
                for key, value in attributes.items():
                    if not isinstance(value, str):
                        self.edits.append(f"read the attribute {key} as text")
                        attributes[key] = str(value)

    def _modernise(self) -> None:
        """Give renamed operators their present names, and switch off dropout that is always on."""
        for node in _all_nodes(self.document):
            if new := _NEW_NAMES.get(node["op"]):
                self.edits.append(f"read {node['op']} as {new}")
                node["op"] = new
            for attributes in _attributes(node):
                if node["op"].lower().endswith("dropout") and attributes.get("mode") == "always":
                    attributes["mode"] = "training"
                    self.edits.append(f"switched off the dropout of {node['name']}")

    def _widen(self) -> bool:
        """Change float16 attributes to float32, and return whether there were any.

        MXNet's CPU build cannot compute in float16.
        """
        narrow = [
            (attributes, key, wide)
            for node in _all_nodes(self.document)
            for attributes in _attributes(node)
            for key, half, wide in (("dtype", "float16", "float32"), ("__dtype__", "2", "0"))
            if attributes.get(key) == half
        ]
        for attributes, key, wide in narrow:
            attributes[key] = wide
        return bool(narrow)


def _attributes(node: Json) -> list[dict[str, str]]:
    return [node[field] for field in _FIELDS if field in node]


def _all_nodes(document: Json) -> Iterator[Json]:
    for node in document["nodes"]:
        yield node
        for inner in node.get("subgraphs", []):
            yield from _all_nodes(inner)
