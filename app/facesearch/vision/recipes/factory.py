"""Creates a recipe from its name and serialized state."""

from pathlib import Path

from facesearch.errors import InvalidInputError
from facesearch.vision.pack import Pack
from facesearch.vision.recipes.deep import DeepRecipe
from facesearch.vision.recipes.fused import FusedRecipe
from facesearch.vision.recipes.landmarks import DEFAULT_MODEL_PATH, load_cascade
from facesearch.vision.recipes.pixels import PixelsRecipe
from facesearch.vision.recipes.recipe import Recipe


def load_recipe(
    name: str, pack: Pack, state: bytes | None = None, landmark_model: Path | None = None
) -> Recipe:
    """Return the recipe `name`, restored from `state` (see `Recipe.to_bytes`) or else unfitted.

    `landmark_model` overrides the default model of a new `fused` recipe, and is saved in its state.
    """
    match name:
        case "deep":
            return DeepRecipe(pack)
        case "pixels":
            return PixelsRecipe.from_bytes(state) if state else PixelsRecipe.create_unfitted()
        case "fused" if state:
            return FusedRecipe.from_bytes(pack, state)
        case "fused":
            return FusedRecipe.create_unfitted(
                pack, load_cascade(landmark_model or DEFAULT_MODEL_PATH)
            )
    raise InvalidInputError(
        "unknown_recipe", f"Unknown recipe {name!r}. Choose deep, pixels or fused."
    )
