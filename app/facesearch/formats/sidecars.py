"""Pairs photos with their XMP and Google Takeout sidecars, by path."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from facesearch.formats.text import normalize_text

MAX_SIDECAR_BYTES = 16 * 2**20
_SUFFIXES = (".xmp", ".json")
_TAKEOUT_INFIX = ".supplemental-metadata"
_TAKEOUT_MAX_STEM_LENGTH = 46  # Takeout truncates a sidecar's name to this, plus ".json".
# Takeout numbers a repeated name, as in a(1).jpg, and marks an edited copy in the user's language.
_TAKEOUT_PHOTO_NAME = re.compile(
    r"(?P<stem>.*?)(?:-(?:edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|編集済み))?"
    r"(?P<number>\(\d+\))?(?P<suffix>\.[^.]*)",
    re.DOTALL,
)


def is_sidecar(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def match_sidecars(paths: Iterable[str]) -> dict[str, list[str]]:
    """Return the sidecars of each path that has any, most specific first.

    `paths` are POSIX paths, and include the sidecars. A sidecar is in its photo's directory.
    """
    photo_paths = []
    sidecars_by_directory: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for path in paths:
        if is_sidecar(path):
            directory, _, name = path.rpartition("/")
            sidecars_by_directory[directory].setdefault(_fold_name(name), []).append(path)
        else:
            photo_paths.append(path)
    matches = {}
    for path in photo_paths if sidecars_by_directory else ():
        directory, _, name = path.rpartition("/")
        if sidecars := sidecars_by_directory.get(directory):
            name = _fold_name(name)
            names = [f"{name}.xmp", f"{name.rpartition('.')[0]}.xmp"]
            names.append(next(filter(sidecars.__contains__, _iter_takeout_names(name)), ""))
            if found := [_select_by_case(path, sidecars[key]) for key in names if key in sidecars]:
                matches[path] = found
    return matches


def _fold_name(name: str) -> str:
    return normalize_text(name).lower()


def _select_by_case(photo_path: str, sidecar_paths: list[str]) -> str:
    """Prefer the sidecar whose stem has the same case as the photo's."""
    return max(sidecar_paths, key=lambda path: photo_path.startswith(path.rpartition(".")[0]))


def _iter_takeout_names(name: str) -> Iterator[str]:
    yield f"{name}.json"
    yield f"{(name + _TAKEOUT_INFIX)[:_TAKEOUT_MAX_STEM_LENGTH]}.json"
    if match := _TAKEOUT_PHOTO_NAME.fullmatch(name):
        original_name, number = match["stem"] + match["suffix"], match["number"] or ""
        full_stem = original_name + _TAKEOUT_INFIX
        for stem in (full_stem, full_stem[:_TAKEOUT_MAX_STEM_LENGTH], original_name, match["stem"]):
            yield f"{stem}{number}.json"
