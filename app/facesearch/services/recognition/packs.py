"""Loads and caches model packs, and the recipes that compute features with them."""

import threading
from collections.abc import Callable
from pathlib import Path

from facesearch.core.quality import QualityModel
from facesearch.errors import ConflictError, InvalidInputError, SetupError
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.store.repositories.generations import Encoding, Generation
from facesearch.vision.pack import Pack
from facesearch.vision.recipes.factory import load_recipe
from facesearch.vision.recipes.recipe import Recipe

BUILT_IN_PACKS = ("opencv", "trial")


def load_pack(source: str, provider: str = "CPUExecutionProvider") -> Pack:
    """Load the pack at `source`, which is one of `BUILT_IN_PACKS` or a directory."""
    # The imports are lazy, so that startup loads only the modules that this source needs.
    if source == "opencv":
        from facesearch.vision.hub import load_opencv_pack

        return load_opencv_pack(provider)
    if source == "trial":
        from facesearch.trial.pack import load_trial_pack

        return load_trial_pack(provider)
    from facesearch.vision.directory_pack import load_directory_pack

    return load_directory_pack(Path(source), provider)


class PackRegistry:
    """Loads each pack once. A collection keeps its pack when the default changes.

    Models run through one of two decoders, so that a query photo never waits behind an import.
    """

    def __init__(
        self, default_source: str, provider: str, landmark_model: Path | None = None
    ) -> None:
        self.query_decoder = PhotoDecoder()
        self.background_decoder = PhotoDecoder()
        self._provider = provider
        self._landmark_model = landmark_model
        self._lock = threading.RLock()
        self._packs: dict[str, Pack] = {}
        self._recipes: dict[Encoding, tuple[Pack, Recipe]] = {}
        if default_source not in BUILT_IN_PACKS:
            default_source = str(Path(default_source).resolve())
        self.default_source = default_source
        self.default = self.get_pack(self.default_source)

    def get_pack(self, source: str) -> Pack:
        with self._lock:
            if source not in self._packs:
                self._packs[source] = load_pack(source, self._provider)
            return self._packs[source]

    def get_source(self, pack: Pack) -> str:
        """Return the source from which `get_pack` loaded `pack`."""
        return next(source for source, loaded in self._packs.copy().items() if loaded is pack)

    def create_recipe(self, source: str, name: str) -> Recipe:
        """Return a new recipe that is not fitted to any collection."""
        return load_recipe(name, self.get_pack(source), landmark_model=self._landmark_model)

    def build_encoding(self, source: str, recipe: Recipe) -> Encoding:
        pack = self.get_pack(source)
        return Encoding(
            recipe.dimension, pack.name, source, pack.fingerprint, recipe.name, recipe.to_bytes()
        )

    def get_pack_and_recipe(self, generation: Generation) -> tuple[Pack, Recipe]:
        encoding = generation.encoding
        if encoding.recipe is None:
            detail = "This collection has no pack to encode photos. Send vectors or face ids."
            raise InvalidInputError("vectors_only", detail)
        if encoding not in self._recipes:
            pack = self.get_pack(self.find_pack_source(encoding))
            recipe = load_recipe(encoding.recipe, pack, encoding.recipe_state or None)
            self._recipes[encoding] = pack, recipe
        return self._recipes[encoding]

    def find_quality_model(self, generation: Generation) -> QualityModel | None:
        """Return None for a collection of vectors, and where the pack cannot be loaded."""
        try:
            return self.get_pack_and_recipe(generation)[1].quality_model
        except (ConflictError, InvalidInputError):
            return None

    def find_pack_source(self, encoding: Encoding) -> str:
        """Return the source of the pack whose fingerprint is `encoding.pack_fingerprint`."""
        if encoding.pack_fingerprint == self.default.fingerprint:
            return self.default_source
        require_matching_pack(encoding, self.get_pack)
        return str(encoding.pack_source)


def require_matching_pack(encoding: Encoding, get_pack: Callable[[str], Pack]) -> None:
    """Raise ConflictError unless `encoding.pack_source` loads with the recorded fingerprint."""
    try:
        pack = get_pack(str(encoding.pack_source))
    except SetupError as error:
        raise _make_mismatch_error(encoding, f"cannot be loaded ({error.detail})") from error
    if pack.fingerprint != encoding.pack_fingerprint:
        raise _make_mismatch_error(encoding, "has been modified")


def _make_mismatch_error(encoding: Encoding, cause: str) -> ConflictError:
    detail = (
        f"This collection was encoded with the pack {encoding.pack!r}, which {cause}. Restore "
        "that pack, or re-encode the collection with POST /v1/collections/{name}/encodings."
    )
    return ConflictError("pack_mismatch", detail)
