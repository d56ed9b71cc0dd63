"""Computes unit-length feature vectors from aligned face crops with an ONNX model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from facesearch.core.arrays import Floats, Pixels
from facesearch.errors import SetupError
from facesearch.vision.exposure import correct_exposure
from facesearch.vision.face import Face
from facesearch.vision.manifest import ARCFACE_SIZE, ARCFACE_TEMPLATE, EncoderInput
from facesearch.vision.network import Network, translate_model_errors
from facesearch.vision.photo import Photo
from facesearch.vision.profiles import adjust_template


class Encoder:
    def __init__(self, path: Path, spec: EncoderInput, provider: str) -> None:
        self.size = spec.size
        default_template = np.array(ARCFACE_TEMPLATE) * spec.size / ARCFACE_SIZE
        self.template = default_template if spec.template is None else np.array(spec.template)
        self._has_arcface_template = np.allclose(self.template, default_template)
        self._channels = slice(None, None, 1 if spec.channels == "RGB" else -1)
        self._mean = np.broadcast_to(spec.mean, 3).astype(np.float32).reshape(3, 1, 1)
        self._scale = np.broadcast_to(spec.scale, 3).astype(np.float32).reshape(3, 1, 1)
        with translate_model_errors(path, f"an encoder of {spec.size} px crops"):
            self._network = Network(path, provider)
            noise = np.random.default_rng(0).integers(256, size=(spec.size, spec.size, 3))
            self.dimension = len(self.encode_crop(noise.astype(np.uint8)))

    def serialize_preprocessing(self) -> bytes:
        """Return the input settings as bytes. Stored pack fingerprints depend on this layout."""
        settings = [self.size, self._channels.step, self.template, self._mean, self._scale]
        return np.hstack([np.ravel(setting) for setting in settings]).astype("<f4").tobytes()

    def encode_faces(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        """Return the (n, dimension) features of `faces`."""
        features = np.empty((len(faces), self.dimension), dtype=np.float32)
        # Not batched: many exported models fix the batch size at 1, and batching gains little.
        for row, face in enumerate(faces):
            template = self.template
            if self._has_arcface_template:
                template = adjust_template(template, face.landmarks, self.size)
            crop = photo.align_face(face, template, self.size)
            features[row] = self.encode_crop(correct_exposure(crop))
        return features

    def encode_crop(self, crop: Pixels) -> Floats:
        """Return the (dimension,) features of an aligned (size, size, 3) RGB `crop`."""
        planes = crop.transpose(2, 0, 1)[self._channels].astype(np.float32, order="C")
        planes -= self._mean
        planes /= self._scale
        output = self._network.run_batch(planes[None])[0].ravel()
        norm = np.linalg.norm(output)
        if not 0 < norm < np.inf:
            raise SetupError(
                "unusable_model",
                f"The encoder's output has norm {norm}; it must be positive and finite. Copy the "
                "model file again, or correct encoder.mean and encoder.scale in the manifest.",
            )
        return output / norm
