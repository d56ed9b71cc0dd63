"""Builds an ONNX graph of dlib's face ResNet, in float32 or quantized to 8 bits."""

from collections.abc import Sequence

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.trial.dlib_weights import INPUT_SIZE, Convolution, read_resnet
from facesearch.trial.graph import GraphBuilder

_SIDE_AFTER_STEM = 35  # side of the feature map after the first convolution and pooling
_MAX_QUANTIZED_ACTIVATION = 255
# 7-bit weights: with 8 bits, the 16-bit accumulators of CPUs without VNNI would overflow.
_MAX_QUANTIZED_WEIGHT = 63
_MIN_WEIGHT_SCALE = 1e-8

Range = Sequence[float]


def convert_resnet_to_onnx(data: bytes, ranges: Sequence[Range] | None) -> bytes:
    """Convert dlib's weights file `data` to an ONNX model whose first output is the features.

    `ranges` gives the (min, max) of each activation, for quantization. If it is None, the model
    uses float32 and also outputs those activations, so that their ranges can be calibrated.
    """
    (stem, *convolutions), projection = read_resnet(data)
    graph = _FloatResnet() if ranges is None else _QuantizedResnet(ranges)
    tensor = graph.mark_activation(graph.add_node("Identity", graph.input_name))
    tensor = graph.mark_activation(graph.add_node("Relu", graph.add_convolution(tensor, stem)))
    pooled = graph.add_node("MaxPool", tensor, kernel_shape=(3, 3), strides=(2, 2))
    tensor = graph.reuse_range(tensor, pooled)
    side = _SIDE_AFTER_STEM
    for first, second in zip(convolutions[::2], convolutions[1::2], strict=True):
        tensor = _add_residual_block(graph, tensor, first, second, side)
        side //= first.stride
    pooled = graph.add_node("Flatten", graph.add_node("GlobalAveragePool", tensor))
    return graph.to_bytes([graph.add_node("MatMul", pooled, projection), *graph.activation_names])


class _FloatResnet(GraphBuilder):
    def __init__(self) -> None:
        super().__init__(np.float32, (1, 3, INPUT_SIZE, INPUT_SIZE))
        self.activation_names: list[str] = []

    def mark_activation(self, tensor: str) -> str:
        """Mark `tensor` as having a separate quantization range."""
        self.activation_names.append(tensor)
        return tensor

    def reuse_range(self, source: str, tensor: str) -> str:
        """Mark `tensor` as sharing the quantization range of `source`."""
        return tensor

    def add_convolution(self, tensor: str, layer: Convolution) -> str:
        pads = [1 if layer.stride == 1 else 0] * 4
        parameters = self._prepare_weights(tensor, layer)
        return self.add_node("Conv", tensor, *parameters, strides=[layer.stride] * 2, pads=pads)

    def _prepare_weights(self, tensor: str, layer: Convolution) -> Sequence[str | Floats]:
        return layer.weights, layer.bias


class _QuantizedResnet(_FloatResnet):
    """Inserts quantize/dequantize pairs, which ONNX Runtime fuses into integer kernels."""

    def __init__(self, ranges: Sequence[Range]) -> None:
        super().__init__()
        self._ranges = iter(ranges)
        self._quantization: dict[str, tuple[float, int]] = {}  # (scale, zero point) by name

    def mark_activation(self, tensor: str) -> str:
        low, high = next(self._ranges)
        scale = (high - low) / _MAX_QUANTIZED_ACTIVATION
        return self._quantize_tensor(tensor, scale, round(-low / scale))

    def reuse_range(self, source: str, tensor: str) -> str:
        return self._quantize_tensor(tensor, *self._quantization[source])

    def _quantize_tensor(self, tensor: str, scale: float, zero_point: int) -> str:
        parameters = np.array(scale, dtype=np.float32), np.array(zero_point, dtype=np.uint8)
        quantized = self.add_node("QuantizeLinear", tensor, *parameters)
        output = self.add_node("DequantizeLinear", quantized, *parameters)
        self._quantization[output] = scale, zero_point
        return output

    def _prepare_weights(self, tensor: str, layer: Convolution) -> Sequence[str | Floats]:
        max_weights = np.abs(layer.weights).max(axis=(1, 2, 3))
        scales = np.maximum(max_weights / _MAX_QUANTIZED_WEIGHT, _MIN_WEIGHT_SCALE)
        weights = np.round(layer.weights / scales[:, None, None, None]).astype(np.int8)
        bias_scales = scales * self._quantization[tensor][0]
        bias = np.round(layer.bias / bias_scales).astype(np.int32)
        zero_points = np.zeros_like(scales, np.int8)
        return (
            self.add_node("DequantizeLinear", weights, scales, zero_points, axis=0),
            self.add_node("DequantizeLinear", bias, bias_scales, axis=0),
        )


def _add_residual_block(
    graph: _FloatResnet, tensor: str, first: Convolution, second: Convolution, side: int
) -> str:
    """Add a block whose input `tensor` is a `side` x `side` feature map; return its output."""
    branch = graph.mark_activation(graph.add_node("Relu", graph.add_convolution(tensor, first)))
    branch = graph.mark_activation(graph.add_convolution(branch, second))
    if first.stride == 2:
        downsampling = _build_downsampling_layer(*first.weights.shape[:2])
        tensor = graph.reuse_range(tensor, graph.add_convolution(tensor, downsampling))
        if side % 2 == 0:  # The unpadded branch is one pixel smaller, and dlib zero-pads it.
            padded = graph.add_node("Pad", branch, np.array([0] * 6 + [1, 1]))
            branch = graph.reuse_range(branch, padded)
    return graph.mark_activation(graph.add_node("Relu", graph.add_node("Add", branch, tensor)))


def _build_downsampling_layer(filter_count: int, channel_count: int) -> Convolution:
    """Express 2x2 average pooling plus zero channels as a convolution, which can be quantized."""
    weights = np.eye(filter_count, channel_count)[:, :, None, None] * np.full((2, 2), 1 / 4)
    return Convolution(weights.astype(np.float32), np.zeros(filter_count, np.float32), stride=2)
