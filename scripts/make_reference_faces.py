"""Write the reference faces from which face quality is calibrated when a pack loads.

Each is the average of several people's aligned faces, so that it shows no real person.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from facesearch.core.arrays import Pixels
from facesearch.services.recognition.packs import load_pack
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.references import REFERENCE_FACES_PATH, REFERENCE_SIZE, REFERENCE_TEMPLATE
from scripts.benchmarks.labelled_faces import DIRECTORY_HELP, PACK_HELP, get_half

_FACE_COUNT = 48
_PEOPLE_PER_FACE = 4
_JPEG_QUALITY = 92


def iter_crops(directory: Path, pack: Pack) -> Iterator[Pixels]:
    """Yield one aligned face of each person who is not used for reporting, in random order."""
    people = sorted(path for path in directory.iterdir() if get_half(path.name) == "fit")
    for index in np.random.default_rng(0).permutation(len(people)):
        photo = open_photo(min(people[index].iterdir()).read_bytes())
        for face in pack.detect_faces(photo)[:1]:
            yield photo.align_face(face, REFERENCE_TEMPLATE, REFERENCE_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--pack", type=load_pack, default="opencv", help=PACK_HELP)
    arguments = parser.parse_args()
    crops = iter_crops(arguments.lfw, arguments.pack)
    faces = [
        np.mean([next(crops) for _ in range(_PEOPLE_PER_FACE)], axis=0) for _ in range(_FACE_COUNT)
    ]
    image = Image.fromarray(np.concatenate(faces).round().astype(np.uint8))
    image.save(REFERENCE_FACES_PATH, quality=_JPEG_QUALITY)
    print(f"Wrote {_FACE_COUNT} faces to {REFERENCE_FACES_PATH}.")


if __name__ == "__main__":
    main()
