"""Faults in the repairs of ONNX files whose opset, types or domains were edited."""

import numpy as np
import onnx
from onnx import helper

from tests.onnx_support import model, write
from tests.support import normal
from tests.validation.planted import after, case, named, then
from tests.validation.planted.onnx import TRANSFORMS, skipped

ENDS = "(float[1, 2, 3, 4] x) => (float[?, ?, ?, ?] y)"
OPSETS, TYPES = f"{TRANSFORMS}.opsets", f"{TRANSFORMS}.types"
SOFTMAX = ENDS + "{ s = ReduceSum<axes=[0]>(x)  y = Softmax<axis=1>(s) }"


def align_the_centres(repaired):
    del named(repaired.graph, "y").attributes["coordinate_transformation_mode"]


@case(f"{OPSETS}.refit_nodes", after(align_the_centres))
def upsample_becomes_resize_with_its_defaults():
    body = '{ y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 2.0]>(x) }'
    return write(ENDS + body, opset=13), {}


@case(f"{OPSETS}.conversion._as_input", lambda real, new, name: "")
def an_attribute_is_dropped_and_not_moved():
    return write(ENDS + "{ y = Clip<min=0.0>(x) }", opset=13), {}


@case(f"{OPSETS}.removed._scale", lambda real, new, x, scale: real(new, x, scale=1 / scale))
def an_experimental_operator_is_misread():
    return write(ENDS + "{ y = Affine<alpha=2.0>(x) }", opset=13), {}


@case(f"{OPSETS}.reading.assumptions", skipped)
def the_meaning_of_a_softmax_is_guessed_in_silence():
    return write(SOFTMAX, opset=13), {"sound": "ran"}


@case(f"{OPSETS}.conversion.is_over_last_axis", lambda *_, **__: True)
def a_softmax_keeps_its_new_meaning_against_the_flag():
    return write(SOFTMAX, opset=13), {"source_opset": 11}


@case(f"{TYPES}.promotion._promoted", then(lambda *_: onnx.TensorProto.INT64))
def a_float_is_cast_to_the_integer_beside_it():
    return write(ENDS + "{ y = Mul(x, w) }", w=np.int64(3)), {}


def swap_data_and_weights(repaired):
    named(repaired.graph, "y_float32").inputs.reverse()


@case(f"{TYPES}.cast_inputs", after(swap_data_and_weights))
def the_casts_around_a_float64_node_are_crossed():
    graph = "(double[2, 1, 3] x) => (double[2, 2, 1] y) { y = Conv(x, w) }"
    return write(graph, w=np.float64(normal(2, 1, 3))), {}


def call_the_namesake(repaired):
    named(repaired.graph, "y").native.proto.domain = "mine"


@case(f"{TRANSFORMS}.domains.spell_default_domain", after(call_the_namesake))
def the_default_domain_is_taken_for_another():
    proto = model(ENDS + "{ y = ai.onnx.Sin(x) }")
    body = [helper.make_node("Cos", ["a"], ["b"])]
    proto.functions.append(helper.make_function("mine", "Sin", "a", "b", body, proto.opset_import))
    proto.opset_import.add(domain="mine", version=1)
    return write(proto), {}
