"""Factories of test images and minimal ONNX models."""

import io

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

from facesearch.trial.samples import list_sample_photos

ORL_FACE_WIDTH = 76  # pixels, in a photo that is 92 px wide


def load_sample(person="s1", number=0):
    return Image.open(list_sample_photos()[person][number]).convert("RGB")


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def scale_image(image, factor):
    return image.resize((round(image.width * factor), round(image.height * factor)))


def compose_scene(size, *placements):
    """Paste `placements`, each an (image, (left, top)) pair, on a grey image of `size`."""
    canvas = Image.new("RGB", size, (90, 90, 90))
    for image, corner in placements:
        canvas.paste(image, corner)
    return canvas


def build_null_detector():
    """Return an ONNX model that has YuNet's inputs and outputs and detects no faces."""
    widths = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}
    heads = {f"{head}_{stride}": widths[head] for head in widths for stride in (8, 16, 32)}
    outputs = ", ".join(f"float[1,1,{width}] {name}" for name, width in heads.items())
    nodes = "\n".join(
        f"{name} = Constant<value = float[1,1,{width}] {{{','.join('0' * width)}}}>()"
        for name, width in heads.items()
    )
    model = _parse_model(f"g (float[1,3,640,640] input) => ({outputs}) {{ {nodes} }}")
    return model.SerializeToString()


def build_mean_colour_encoder(gain=1.0):
    """Return an ONNX encoder whose features are the means of the input channels, times `gain`.

    Like SFace, it has a fixed batch size of 1 and lists its weights among its inputs.
    """
    model = _parse_model(
        """g (float[3,3] weights, float[1,3,112,112] data) => (float[1,3] features) {
            pooled = GlobalAveragePool(data)
            means = Flatten(pooled)
            features = MatMul(means, weights)
        }"""
    )
    weights = numpy_helper.from_array(np.eye(3, dtype=np.float32) * gain, "weights")
    model.graph.initializer.append(weights)
    return model.SerializeToString()


def _parse_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 6, opset_import: ["" : 11]> {graph}')
