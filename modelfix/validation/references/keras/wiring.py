"""Edit how a stored model's layers are joined, where Keras could not build it as it stands.

An entry is one item of a config's `layers`. A link is a list `[layer, call, output, ...]`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from modelfix.validation.child import ChildError, Facts

MODELS = ("Sequential", "Model", "Functional")


def entries_of(model: Facts) -> list[Facts]:
    """Return a model's entries. Up to Keras 2.2.2, a Sequential's config is that list itself."""
    if isinstance(model["config"], list):
        model["config"] = {"name": model.get("name", "sequential"), "layers": model["config"]}
    entries: list[Facts] = model["config"]["layers"]
    return entries


def name_of(entry: Facts) -> str:
    config = entry["config"]
    return str(entry.get("name") or (config.get("name", "") if isinstance(config, dict) else ""))


def links_in(value: Any) -> Iterator[list[Any]]:
    """Yield the links in a call, or in a model's inputs or outputs, in the order of flattening."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from links_in(value[key])
    elif isinstance(value, list):
        is_link = [type(item) for item in value[:3]] == [str, int, int] and value[1] >= 0
        if is_link:
            yield value
        for item in value[3 * is_link :]:
            yield from links_in(item)


def all_links(model: Facts) -> list[list[Any]]:
    calls = [entry.get("inbound_nodes") for entry in entries_of(model)]
    return [*links_in([calls, *map(model["config"].get, ("input_layers", "output_layers"))])]


def mark_routes(model: Facts, prefix: Sequence[Sequence[int]] = ()) -> None:
    """Note in each entry where it stood, so that its calls can be found after the edits.

    `index` is its place in its model's list. `prefix` is the way through Keras 1's merged branches.
    """
    entries = entries_of(model)
    for index, entry in enumerate(entries):
        entry |= {"index": index, "prefix": [*prefix]}
        if entry["class_name"] in MODELS:
            mark_routes(entry)
    for number, branch in enumerate(entries[0]["config"]["layers"] if _merges(entries) else ()):
        mark_routes(branch, [*prefix, (0, 0), (number, 0)])


def input_entry(name: str, shape: Sequence[int | None], dtype: str) -> Facts:
    config = {"name": name, "batch_input_shape": [*shape], "dtype": dtype}
    return {"class_name": "InputLayer", "name": name, "config": config, "inbound_nodes": []}


def declared_input(model: Facts) -> Facts | None:
    """Return an entry for the input that a Sequential's config describes, if it describes one."""
    first = entries_of(model)[0]
    if first["class_name"] == "InputLayer":
        return first
    inner = declared_input(first) if first["class_name"] in MODELS else None
    config = (inner or first)["config"]
    if first["class_name"] == "Bidirectional" and "batch_input_shape" not in config:
        config = config["layer"]["config"]
    shape = config.get("batch_input_shape") or model["config"].get("build_input_shape")
    if not isinstance(shape, list):
        return None
    dtype = config.get("input_dtype") or config.get("dtype")
    dtype = dtype if isinstance(dtype, str) else "float32"
    return input_entry(f"{name_of(first)}_input", shape, dtype)


def as_functional(model: Facts) -> None:
    """Turn a Sequential into the functional model that it stands for.

    A Merge at its start holds whole models. Their layers come first, as their weights do.
    """
    if model["class_name"] != "Sequential":
        return
    entries: list[Facts] = []
    inputs: list[list[Any]] = []
    ends: list[list[Any]] = []
    chain = entries_of(model)
    for number, branch in enumerate(chain[0]["config"].get("layers", ()) if _merges(chain) else ()):
        as_functional(branch)
        taken = {name_of(entry) for entry in entries}
        for entry in entries_of(branch):
            if name_of(entry) in taken and entry["class_name"] != "InputLayer":
                entry["shares"] = name_of(entry)
                _rename(branch, entry, f"{name_of(entry)}_branch{number}")
        entries += [entry for entry in entries_of(branch) if name_of(entry) not in taken]
        inputs += [link for link in branch["config"]["input_layers"] if link not in inputs]
        ends += branch["config"]["output_layers"]
    if _merges(chain):
        del chain[0]["config"]["layers"]
    elif start := declared_input(model):
        entries, chain = [start], chain[start is chain[0] :]
        start |= {"name": name_of(start), "inbound_nodes": []}
        inputs = [[start["name"], 0, 0]]
        ends = [[*inputs[0]]]
    else:
        raise ChildError("a Sequential does not record the shape of its input")
    for entry in chain:
        entry |= {"name": name_of(entry), "inbound_nodes": [ends]}
        ends = [[entry["name"], 0, 0]]
    name = model["config"].get("name", "sequential")
    config = {"layers": entries + chain, "input_layers": inputs, "output_layers": ends}
    model |= {"class_name": "Functional", "config": {"name": name, **config}}


def _merges(entries: list[Facts]) -> bool:
    return entries[0]["class_name"] == "Merge" and "layers" in entries[0]["config"]


def rewire_keras2(model: Facts) -> None:
    """Give a model and those inside it explicit inputs, and the numbering that Keras 2 expects."""
    entries = entries_of(model)
    if model["class_name"] == "Sequential":
        if _merges(entries):
            as_functional(model)
        elif (start := declared_input(model)) and start is not entries[0]:
            entries.insert(0, start)
    _make_names_valid(model)
    for entry in entries_of(model):
        inner = entry
        while isinstance(inner["config"], dict) and isinstance(inner["config"].get("layer"), dict):
            inner = inner["config"]["layer"]
        if inner["class_name"] in MODELS:
            rewire_keras2(inner)
        if entry["class_name"] in MODELS:
            # A model that has inputs of its own counts its own graph as call 0.
            links = [link for link in all_links(model) if link[0] == name_of(entry)]
            kinds = [each["class_name"] for each in entries_of(entry)]
            entry["first_call"] = int("InputLayer" in kinds)
            shift = entry["first_call"] - min((link[1] for link in links), default=0)
            for link in links:
                link[1] += shift


def _make_names_valid(model: Facts) -> None:
    """Rename the layers whose name is taken, or is no valid scope of TensorFlow."""
    taken: set[str] = set()
    for number, entry in enumerate(entries_of(model)):
        name = name_of(entry)
        if name in taken or not re.fullmatch(r"[A-Za-z0-9.][\w./>-]*", name, re.ASCII):
            _rename(model, entry, f"layer{number}_renamed")
        taken.add(name)
    model["config"]["name"] = re.sub(r"[^A-Za-z0-9_./-]|^_", "x", model["config"].get("name", "m"))


def _rename(model: Facts, entry: Facts, name: str) -> None:
    for link in all_links(model):
        if link[0] == name_of(entry):
            link[0] = name
    if entry["class_name"] in MODELS:
        entries_of(entry)
    entry.setdefault("stored_name", name_of(entry))
    entry["name"] = entry["config"]["name"] = name


def cut(model: Facts, inputs: list[Facts], wanted: list[list[Any]]) -> None:
    """Keep only the layers between some inputs and the `wanted` links.

    Each of the `inputs` replaces the layer of its name. A layer's later calls are dropped if
    nothing needs them.
    """
    config = model["config"]
    by_name = {name_of(entry): entry for entry in [*entries_of(model), *inputs]}
    last_call: dict[str, int] = {}
    pending = [*wanted]
    while pending:
        name, call = pending.pop()[:2]
        call -= by_name[name].get("first_call", 0)
        if last_call.get(name, -1) < call:
            last_call[name] = call
            pending += links_in(by_name[name]["inbound_nodes"][: call + 1])
    config["layers"] = [entry for name, entry in by_name.items() if name in last_call]
    for entry in config["layers"]:
        del entry["inbound_nodes"][last_call[name_of(entry)] + 1 :]
    starts = [entry for entry in config["layers"] if entry["class_name"] == "InputLayer"]
    config["input_layers"] = [[name_of(entry), 0, 0] for entry in starts]
    config["output_layers"] = wanted
