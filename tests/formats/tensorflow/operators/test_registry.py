"""The lowerings against the registry of the real library."""

from typing import Literal, get_args, get_origin

import pytest

from modelfix.core.graph import Node
from modelfix.export.tensor import Unsupported
from modelfix.formats.tensorflow.graph.library import definition
from modelfix.formats.tensorflow.graph.nodes import attribute_value
from modelfix.formats.tensorflow.operators.families import LOWERINGS
from modelfix.formats.tensorflow.operators.registry import CONTEXT, implied_attributes

PAIRS = [(op, lowering) for op, lowerings in LOWERINGS.items() for lowering in lowerings]
PLAIN_KINDS = {"int": int, "float": float, "bool": bool, "string": str, "type": str}


def attributes(op):
    return {each.name: each for each in definition(op).attr}


def names_for(lowering):
    """All attributes of the operators that share this function."""
    ops = (op for op, other in PAIRS if other.function is lowering.function)
    return {name for op in ops for name in attributes(op)}


def offenders(faults_of):
    found = {(op, low.function.__name__): sorted(faults_of(op, low)) for op, low in PAIRS}
    return {key: faults for key, faults in found.items() if faults}


def test_no_lowering_is_for_an_operator_that_does_not_exist():
    assert len(LOWERINGS) > 300
    assert [op for op in LOWERINGS if not definition(op)] == []


def test_the_inputs_are_the_operators():
    def faults(op, lowering):
        declared = definition(op).input_arg
        required = [each for each in lowering.inputs if each.default is each.empty]
        if not len(required) <= len(declared) <= len(lowering.inputs):
            yield f"{len(declared)} inputs"
        for parameter, argument in zip(lowering.inputs, declared, strict=False):
            is_list = bool(argument.number_attr or argument.type_list_attr)
            if is_list != (get_origin(parameter.annotation) is list):
                yield parameter.name

    assert offenders(faults) == {}


def test_each_attribute_is_followed_or_is_said_to_have_no_effect():
    def faults(op, lowering):
        known = {*lowering.keywords, *lowering.ignores, *implied_attributes(op)}
        return attributes(op).keys() - known

    assert offenders(faults) == {}


def test_no_attribute_is_made_up():
    def faults(op, lowering):
        for name, parameter in lowering.keywords.items():
            known = attributes(op) if parameter.default is parameter.empty else names_for(lowering)
            if name not in known and name not in CONTEXT:
                yield name

    assert offenders(faults) == {}


def test_attributes_have_the_declared_types_and_choices():
    def faults(op, lowering):
        for name in lowering.keywords.keys() & attributes(op).keys():
            annotation, declared = lowering.keywords[name].annotation, attributes(op)[name]
            if get_origin(annotation) is Literal:
                kinds = {*map(type, get_args(annotation))}
                allowed = {each.decode() for each in declared.allowed_values.list.s}
                if allowed and allowed.isdisjoint(get_args(annotation)):
                    yield name
            else:
                kinds = {annotation, *get_args(annotation)}
            if declared.type in PLAIN_KINDS and PLAIN_KINDS[declared.type] not in kinds:
                yield name

    assert offenders(faults) == {}


def test_every_lowering_refuses_an_attribute_that_it_does_not_know():
    for op, lowering in PAIRS:
        with pytest.raises(Unsupported, match="the attribute made_up is unknown"):
            lowering.attributes(Node(op, "node", attributes={"made_up": attribute_value(1)}))


def test_every_operator_has_a_case(reached):
    assert " ".join(sorted(LOWERINGS.keys() - reached)) == ""
