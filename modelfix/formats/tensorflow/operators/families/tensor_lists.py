"""TensorList, and TensorArray of TensorFlow 1, whose `flow` carries the list and not its handle."""

from modelfix.core.graph import Node
from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, larger
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.variables import behind_identities
from modelfix.formats.tensorflow.operators.lists import Appended, Stated, TensorList
from modelfix.formats.tensorflow.operators.registry import Earlier, lowers
from modelfix.formats.tensorflow.operators.values import Operand, constant, entries, from_dims

_TYPE = ("element_dtype", "dtype", "shape_type")


@lowers("EmptyTensorList")
def empty_list(onnx: Builder, shape: Tensor, limit: Tensor, *, element_dtype: str) -> TensorList:
    return TensorList(onnx, element_dtype, 0, _stated(shape))


@lowers("TensorListReserve")
def reserve(onnx: Builder, shape: Tensor, length: Dim, *, element_dtype: str) -> TensorList:
    return TensorList(onnx, element_dtype, length, _stated(shape))


@lowers(
    "TensorArrayV3", ignores=("clear_after_read", "identical_element_shapes", "tensor_array_name")
)
def tensor_array(
    onnx: Builder, length: Dim, *, dtype: str, element_shape: Stated, dynamic_size: bool
) -> list[Operand]:
    made = TensorList(onnx, dtype, length, element_shape, grows=dynamic_size)
    return [made, made]


@lowers("TensorListFromTensor")
def from_tensor(onnx: Builder, x: Tensor, shape: Tensor) -> TensorList:
    x.axis(0)
    return TensorList(onnx, x.dtype, 0, _stated(shape)).holding(x)


@lowers("TensorListLength")
def length(onnx: Builder, elements: TensorList) -> Tensor:
    return from_dims(onnx, elements.length, "int32")


@lowers("TensorArraySizeV3")
def array_size(onnx: Builder, handle: Operand, flow: TensorList) -> Tensor:
    return length(onnx, flow)


@lowers("TensorListResize")
def resize(onnx: Builder, elements: TensorList, size: Dim) -> TensorList:
    return elements.resized(size)


@lowers("TensorListSetItem")
def set_item(
    onnx: Builder,
    elements: TensorList | Appended,
    index: Tensor,
    item: Tensor,
    *,
    resize_if_index_out_of_bounds: bool,
) -> TensorList | Appended:
    if isinstance(elements, Appended):
        return Appended(item)
    if resize_if_index_out_of_bounds or elements.grows:
        elements = elements.resized(
            larger(elements.length, onnx.size_from(index) + 1), is_no_shorter=True
        )
    return elements.written(index.reshape((1,)), item.unsqueeze(0))


@lowers("TensorArrayWriteV3")
def array_write(
    onnx: Builder, handle: Operand, index: Tensor, item: Tensor, flow: TensorList | Appended
) -> TensorList | Appended:
    return set_item(onnx, flow, index, item, resize_if_index_out_of_bounds=False)


@lowers("TensorListPushBack")
def push_back(
    onnx: Builder, elements: TensorList | Appended, item: Tensor
) -> TensorList | Appended:
    return (
        Appended(item) if isinstance(elements, Appended) else elements.extended(item.unsqueeze(0))
    )


@lowers("TensorListPopBack", ignores=_TYPE)
def pop_back(onnx: Builder, elements: TensorList, shape: Tensor) -> list[Operand]:
    last = elements.length - 1
    return [elements.resized(last), get_item(onnx, elements, onnx.scalar(last, "int64"), shape)]


@lowers("TensorListGetItem", ignores=_TYPE)
def get_item(onnx: Builder, elements: TensorList, index: Tensor, shape: Tensor) -> Tensor:
    onnx.used_as(index, "index", elements.length)
    return elements.stating(_stated(shape)).element(index.reshape(()))


@lowers("TensorArrayReadV3", ignores=_TYPE)
def array_read(onnx: Builder, handle: Operand, index: Tensor, flow: TensorList) -> Tensor:
    onnx.used_as(index, "index", flow.length)
    return flow.element(index.reshape(()))


@lowers("TensorListStack", ignores=(*_TYPE, "num_elements"))
def stack(onnx: Builder, elements: TensorList, shape: Tensor) -> Tensor:
    return elements.stating(_stated(shape)).stacked()


@lowers("TensorListGather", ignores=_TYPE)
def gather(onnx: Builder, elements: TensorList, indices: Tensor, shape: Tensor) -> Tensor:
    onnx.used_as(indices, "index", elements.length)
    return elements.stating(_stated(shape)).stacked(indices)


@lowers("TensorArrayGatherV3", ignores=_TYPE)
def array_gather(
    onnx: Builder,
    handle: Operand,
    indices: Tensor,
    flow: TensorList,
    *,
    element_shape: Stated,
    node: Node,
    earlier: Earlier,
) -> Tensor:
    onnx.used_as(indices, "index", flow.length)
    is_all = _counts_up(node, indices, earlier) and indices.count == flow.length
    return flow.stating(element_shape).stacked(None if is_all else indices)


@lowers("TensorListScatter", "TensorListScatterV2")
def scatter(
    onnx: Builder, rows: Tensor, indices: Tensor, shape: Tensor, length: Tensor | None = None
) -> TensorList:
    # A length of -1 leaves it to the indices.
    least = onnx.size_from(length.maximum(0)) if length else 0
    return scatter_into(onnx, TensorList(onnx, rows.dtype, least, _stated(shape)), rows, indices)


@lowers("TensorListScatterIntoExistingList")
def scatter_into(onnx: Builder, elements: TensorList, rows: Tensor, indices: Tensor) -> TensorList:
    if (places := constant(indices)) is not None:
        reach: Dim = int(places.max(initial=-1)) + 1
    else:
        reach = onnx.size_from(functions.reduce("Max", functions.pad(indices + 1, [1], [0]), [0]))
    return elements.resized(larger(elements.length, reach), is_no_shorter=True).written(
        indices, rows
    )


@lowers("TensorArrayScatterV3")
def array_scatter(
    onnx: Builder,
    handle: Operand,
    indices: Tensor,
    rows: Tensor,
    flow: TensorList,
    *,
    node: Node,
    earlier: Earlier,
) -> TensorList:
    if not flow.items and _counts_up(node, indices, earlier):
        size = larger(flow.length, rows.shape[0]) if flow.grows else flow.length
        return flow.holding(rows).resized(size, is_no_shorter=True)
    return scatter_into(onnx, flow, rows, indices) if flow.grows else flow.written(indices, rows)


@lowers("TensorListConcat", "TensorListConcatV2", ignores=_TYPE)
def concatenate(
    onnx: Builder,
    elements: TensorList,
    shape: Tensor | None = None,
    leading_dims: Tensor | None = None,
    *,
    element_shape: Stated = None,
) -> tuple[Tensor, Tensor]:
    """Every element must have been written."""
    return elements.stating(_stated(shape) if shape else element_shape).concatenated()


@lowers("TensorArrayConcatV3", ignores=_TYPE)
def array_concatenate(
    onnx: Builder, handle: Operand, flow: TensorList, *, element_shape_except0: Stated
) -> tuple[Tensor, Tensor]:
    """Every element must have been written."""
    rest = element_shape_except0
    return flow.stating(None if rest is None else (None, *rest)).concatenated()


@lowers("TensorListSplit")
def split(onnx: Builder, x: Tensor, shape: Tensor, lengths: Tensor) -> TensorList:
    return TensorList(onnx, x.dtype, 0, _stated(shape)).split(x, lengths)


@lowers("TensorArraySplitV3")
def array_split(
    onnx: Builder, handle: Operand, x: Tensor, lengths: Tensor, flow: TensorList
) -> TensorList:
    return flow.split(x, lengths)


def _stated(shape: Tensor) -> Stated:
    """Return what an `element_shape` input says. A scalar, -1, stands for an unknown rank."""
    if shape.rank != 1 or not isinstance(shape.count, int):
        return None
    return tuple(None if size == -1 else size for size in entries(shape))


def _counts_up(node: Node, indices: Tensor, earlier: Earlier) -> bool:
    """Return whether a node's second input, the `indices`, is 0, 1, 2 and so on."""
    if indices.is_stored:
        return entries(indices) == [*range(len(entries(indices)))]
    source = behind_identities(node.inputs[1]).node
    bounds = [earlier(each) for each in source.inputs[::2]] if source.op == "Range" else []
    return [entries(each) for each in bounds if isinstance(each, Tensor)] == [[0], [1]]
