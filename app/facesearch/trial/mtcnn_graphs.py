"""Builds ONNX graphs of MTCNN's three networks (Zhang, Zhang, Li and Qiao, 2016).

Each takes 8-bit RGB images, NHWC. For each window, its single output holds four box offsets,
ten landmark coordinates (O-Net only) and the face logit.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from facesearch.core.arrays import Floats
from facesearch.trial.graph import GraphBuilder

_MEAN, _SCALE = 127.5, 128
_CHANNEL_BLOCK = 16  # ONNX Runtime's blocked layout needs a multiple of this many channels.
# The max pooling after each convolution, as (kernel size, padding).
_POOLING_LAYERS = {
    "pnet": [(2, "VALID"), None, None],
    "rnet": [(3, "SAME_UPPER"), (3, "VALID"), None],
    "onet": [(3, "SAME_UPPER"), (3, "VALID"), (2, "VALID"), None],
}


def convert_stage_to_onnx(stage: str, keras_weights: Sequence[Floats]) -> bytes:
    graph = GraphBuilder(np.uint8, ("images", "height", "width", 3))
    tensor = graph.add_node("Transpose", graph.input_name, perm=(0, 3, 1, 2))
    tensor = graph.add_node("Cast", tensor, to=TensorProto.FLOAT)
    weights = list(keras_weights)
    # No convolution is padded, so the input's normalisation folds into the first exactly.
    weights[0] = weights[0] / _SCALE
    weights[1] = weights[1] - _MEAN * weights[0].sum(axis=(0, 1, 2))
    channel_count = 3
    for pool in _POOLING_LAYERS[stage]:
        kernel, bias, slopes, *weights = weights
        filter_count = len(bias) + -len(bias) % _CHANNEL_BLOCK
        kernel = _pad_with_zeros(kernel.transpose(3, 2, 0, 1), filter_count, channel_count)
        tensor = graph.add_node("Conv", tensor, kernel, _pad_with_zeros(bias, filter_count))
        tensor = _add_prelu(graph, tensor, _pad_with_zeros(slopes.ravel(), filter_count))
        channel_count = filter_count
        if pool:
            pool_size, padding = pool
            tensor = graph.add_node(
                "MaxPool", tensor, kernel_shape=[pool_size] * 2, strides=(2, 2), auto_pad=padding
            )
    if stage == "pnet":
        kernel, bias = _merge_heads(weights)
        return graph.to_bytes([graph.add_node("Conv", tensor, kernel.transpose(3, 2, 0, 1), bias)])
    matrix, bias, slopes, *heads = weights
    flat = graph.add_node("Flatten", graph.add_node("Transpose", tensor, perm=(0, 3, 2, 1)))
    tensor = graph.add_node("PRelu", graph.add_node("Gemm", flat, matrix, bias), slopes)
    return graph.to_bytes([graph.add_node("Gemm", tensor, *_merge_heads(heads))])


def _add_prelu(graph: GraphBuilder, tensor: str, slopes: Floats) -> str:
    """Add slopes * x + (1 - slopes) * relu(x), several times faster than ONNX Runtime's PRelu."""
    slopes = slopes.reshape(-1, 1, 1, 1)
    positive = graph.add_node("Conv", graph.add_node("Relu", tensor), 1 - slopes, group=len(slopes))
    linear = graph.add_node("Conv", tensor, slopes, group=len(slopes))
    return graph.add_node("Add", linear, positive)


def _pad_with_zeros(array: Floats, *sizes: int) -> Floats:
    """Pad the leading axes of `array` to `sizes`."""
    padded = np.zeros((*sizes, *array.shape[len(sizes) :]), dtype=np.float32)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _merge_heads(heads: Sequence[Floats]) -> list[Floats]:
    """Merge alternating weights and biases into one layer. The final softmax becomes one logit."""
    return [
        np.concatenate([*regressions, np.diff(classes)], axis=-1)
        for *regressions, classes in (heads[::2], heads[1::2])
    ]
