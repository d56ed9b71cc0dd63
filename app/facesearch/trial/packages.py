"""Locates the packages of the `trial` extra, which bundle weights and sample photos."""

from importlib.util import find_spec
from pathlib import Path

from facesearch.errors import SetupError


def find_package_directory(name: str) -> Path:
    """Locate package `name` without importing it, which would need TensorFlow or pkg_resources."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise SetupError(
            "missing_extra",
            f"The trial pack and its sample faces need the package {name}. "
            "Run pip install '.[trial]' in the checkout.",
        )
    return Path(spec.origin).parent
