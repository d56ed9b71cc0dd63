"""The base class of recipes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from facesearch.core.arrays import Floats, Ids
from facesearch.core.basis import Basis
from facesearch.core.quality import QualityModel
from facesearch.vision.face import Face
from facesearch.vision.photo import Photo

RecipeName = Literal["deep", "pixels", "fused"]


class Recipe(ABC):
    """Computes the features of faces. Immutable, and usable without fitting."""

    name: ClassVar[RecipeName]
    basis: Basis  # the feature distribution from which the starter pool is generated
    match_threshold: float  # the value of 1 - |a-b|^2/2 above which two faces match

    @property
    def dimension(self) -> int:
        return len(self.basis.centre)

    @property
    def quality_model(self) -> QualityModel | None:
        """Return the model of this recipe's features, or None if they do not indicate quality."""
        return None

    def measure_quality(self, features: Floats) -> list[float | None]:
        """Return the quality of each row of (n, dimension) `features`, if they indicate it."""
        if self.quality_model is None:
            return [None] * len(features)
        return list(self.quality_model.measure(features).tolist())

    @abstractmethod
    def extract_raw_features(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        """Return the (n, raw_dimension) features of `faces` that do not depend on fitting."""

    @abstractmethod
    def project_features(self, raw: Floats) -> Floats:
        """Project (n, raw_dimension) `raw` to (n, dimension) float32 features."""

    def compute_features(self, photo: Photo, faces: Sequence[Face]) -> Floats:
        """Return the (n, dimension) float32 features of `faces`."""
        return self.project_features(self.extract_raw_features(photo, faces))

    @abstractmethod
    def fit_projection(self, raw: Floats, labels: Ids) -> "Recipe":
        """Return a recipe fitted to (n, raw_dimension) `raw` and (n,) `labels`; -1 is unlabelled.

        Raise InvalidInputError if there are too few labels.
        """

    @abstractmethod
    def get_fit_report(self) -> dict[str, Any]:
        """Return the settings that fitting selected, as JSON values."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Serialize the state from which `load_recipe` restores this recipe."""
