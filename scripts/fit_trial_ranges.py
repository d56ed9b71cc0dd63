"""Measure the trial encoder's activation ranges, which calibrate its 8-bit quantization.

    python -m scripts.fit_trial_ranges PHOTO...

The packaged ranges come from dlib's example photos: nine from PASCAL VOC 2011 and one group photo.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.trial.dlib_weights import INPUT_SIZE
from facesearch.trial.pack import (
    MEAN,
    RANGES_PATH,
    SCALE,
    TEMPLATE,
    get_resnet_path,
    load_trial_pack,
)
from facesearch.trial.resnet_graph import convert_resnet_to_onnx
from facesearch.vision.network import CPU_PROVIDER, Network
from facesearch.vision.photo import open_photo


def measure_ranges(paths: list[Path]) -> Floats:
    """Return the (minimum, maximum) of each activation over all faces: (activations, 2)."""
    pack = load_trial_pack()
    network = Network(convert_resnet_to_onnx(get_resnet_path().read_bytes(), None), CPU_PROVIDER)
    ranges_per_face = []
    for path in paths:
        photo = open_photo(path.read_bytes())
        for face in pack.detect_faces(photo):
            crop = (photo.align_face(face, np.array(TEMPLATE), INPUT_SIZE) - MEAN) / SCALE
            _, *activations = network.run_batch(crop.transpose(2, 0, 1)[None].astype(np.float32))
            ranges_per_face.append([(values.min(), values.max()) for values in activations])
    minima, maxima = np.array(ranges_per_face, dtype=np.float64).T
    return np.column_stack([minima.min(axis=1, initial=0), maxima.max(axis=1)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    ranges = measure_ranges(parser.parse_args().photos)
    RANGES_PATH.write_text(json.dumps(ranges.round(4).tolist()) + "\n")
