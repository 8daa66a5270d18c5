"""Faults in the repairs of ONNX files."""

import numpy as np
import onnx
from onnx import helper

from modelfix.core.graph import Value
from tests.support import normal
from tests.validation.planted import after, case, named, swap_two_weights, then


def onnx_file(nodes, opset=17, weights=(), shape=(2, 3, 4)):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    stored = [onnx.numpy_helper.from_array(values, name) for name, values in weights]
    graph = helper.make_graph(nodes, "graph", [x], [y], stored)
    model = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset or 17)]
    )
    if not opset:
        del model.opset_import[:]
    onnx.save(model, "model.onnx")
    return "model.onnx"


def read_first_definition(model):
    first, *_, last = (node for node in model.graph.nodes if not node.is_variable)
    last.inputs = [Value(first)]


@case("modelfix.transforms.duplicate_names.rename_duplicates", after(read_first_definition))
def a_reused_name_is_read_as_its_first_definition():
    steps = [("Exp", "x", "t"), ("Sin", "t", "t"), ("Neg", "t", "y")]
    return onnx_file([helper.make_node(op, [a], [b]) for op, a, b in steps]), {}


@case("modelfix.formats.onnx.transforms.versions.SILENT_CHANGES", {})
def a_missing_opset_is_guessed_where_it_matters():
    return onnx_file([helper.make_node("Softmax", ["x"], ["y"], axis=1)], opset=None), {
        "sound": "failed"
    }


def slopes_along_rows(model):
    (slope,) = (node for node in model.graph.variables if node.weight)
    slope.shape = slope.weight.shape = (3, 1)


@case("modelfix.formats.onnx.transforms.prelu_slopes.reshape_slopes", after(slopes_along_rows))
def a_slope_is_laid_along_the_wrong_axis():
    slope = [("s", np.float32([0.1, 0.5, 0.9]))]
    return onnx_file(
        [helper.make_node("PRelu", ["x", "s"], ["y"])], weights=slope, shape=(2, 3, 3, 4)
    ), {}


TRANSFORMS = "modelfix.formats.onnx.transforms"


def nodes(*steps):
    return [helper.make_node(op, inputs.split(), [output]) for op, inputs, output in steps]


def skipped(*_):
    return iter(())


def swap_operands(model):
    next(node for node in model.graph.nodes if node.op == "Sub").inputs.reverse()


@case(f"{TRANSFORMS}.node_order.sort_nodes", after(swap_operands))
def sorting_changes_the_operands_order():
    return onnx_file(nodes(("Sub", "a b", "y"), ("Sin", "x", "b"), ("Exp", "x", "a"))), {}


@case(f"{TRANSFORMS}.lost_wiring.refuse_lost_wiring", skipped)
def lost_wiring_is_guessed():
    towers = nodes(("Exp", "x", "t"), ("Sin", "x", "t"), ("Add", "t t", "y"))
    return onnx_file(towers), {"sound": "failed"}


@case(f"{TRANSFORMS}.repeated_definitions._are_alike", then(lambda *_: True))
def different_initializers_are_taken_for_copies():
    twins = [("w", normal(4)), ("w", normal(4, seed=1))]
    return onnx_file(nodes(("Mul", "x w", "y")), weights=twins), {"sound": "failed"}


@case("modelfix.formats.onnx.importer.wiring._are_alike", lambda _, first, second: True)
def different_nodes_are_taken_for_copies():
    return onnx_file(nodes(("Exp", "x", "t"), ("Sin", "t", "t"), ("Neg", "t", "y"))), {}


@case(f"{TRANSFORMS}.initializer_inputs.unlist_initializers", after(swap_two_weights))
def unlisting_weights_mixes_them_up():
    stored = [("w", normal(4)), ("b", normal(4, seed=1))]
    path = onnx_file(nodes(("Mul", "x w", "t"), ("Add", "t b", "y")), weights=stored)
    model = onnx.load(path)
    model.graph.input.extend(helper.make_tensor_value_info(n, 1, [4]) for n in "wb")
    onnx.save(model, path)
    return path, {}


def give_the_output_to_its_namesake(model):
    model.graph.outputs = model.graph.outputs[0].node.inputs[:1]


@case(f"{TRANSFORMS}.labels.keep_output_names", after(give_the_output_to_its_namesake))
def an_output_means_an_earlier_tensor_of_its_name():
    return onnx_file(nodes(("Exp", "x", "y"), ("Sin", "y", "y"))), {}


def read_the_outer_one(model):
    for branch in model.graphs()[1:]:
        first, last = branch.nodes
        last.inputs = first.inputs


@case(f"{TRANSFORMS}.shadowing.rename_shadows", after(read_the_outer_one))
def a_branch_reads_the_name_that_it_shadows():
    result = helper.make_tensor_value_info("r", onnx.TensorProto.FLOAT, None)
    branch = helper.make_graph(nodes(("Sin", "t", "t"), ("Neg", "t", "r")), "branch", [], [result])
    choice = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    return onnx_file([*nodes(("Exp", "x", "t")), choice], weights=[("c", np.array(True))]), {}


def forget_epsilon(model):
    del named(model.graph, "y").attributes["epsilon"]


@case(f"{TRANSFORMS}.spatial.remove_spatial", after(forget_epsilon))
def epsilon_goes_with_spatial():
    norm = helper.make_node("BatchNormalization", [*"xsbmv"], ["y"], spatial=0, epsilon=0.1)
    return onnx_file([norm], weights=[(name, np.float32([1, 2, 3])) for name in "sbmv"]), {}


def believe_the_record(model):
    named(model.graph, "sizes").inputs = [Value(named(model.graph, "recorded"))]


@case(f"{TRANSFORMS}.stale_shapes.refresh_shapes", after(believe_the_record))
def a_stale_size_is_believed():
    count = nodes(("Exp", "x", "t"), ("Size", "t", "sizes"))
    count += [helper.make_node("Cast", ["sizes"], ["n"], to=1), *nodes(("Div", "t n", "y"))]
    path = onnx_file(count, weights=[("recorded", normal(1, 3, 4))], shape=("N", 3, 4))
    model = onnx.load(path)
    model.graph.value_info.append(helper.make_tensor_value_info("t", 1, (1, 3, 4)))
    onnx.save(model, path)
    return path, {}
