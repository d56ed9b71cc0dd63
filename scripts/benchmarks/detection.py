"""Measure a pack's detection and accuracy, on data sets or composed photos."""

import argparse
import io
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from facesearch.core.arrays import Floats
from facesearch.evaluation.dataset import Dataset, read_photo_directory
from facesearch.evaluation.markdown import format_table
from facesearch.evaluation.pairs import read_pairs, verify_pairs
from facesearch.services.recognition.packs import load_pack
from facesearch.settings import Settings
from facesearch.vision.face import Box
from facesearch.vision.main_face import select_face_in_box
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.deep import DeepRecipe
from harness.serving import ADMIN_KEY, CollectionApi, open_api
from scripts.benchmarks.detection_scenes import Placement, SceneBuilder, iter_annotated_photos
from scripts.benchmarks.labelled_faces import PACK_HELP, get_half

_ROTATED_PHOTO_COUNT = 300
_ROTATION_DEGREES = (90, 180, 270)
_12_MP, _24_MP = (4000, 3000), (6000, 4000)
_SELFIE_COUNT = 10

Size = tuple[int, int]
Slot = tuple[tuple[int, int], int, float]  # a face's centre, width and angle in degrees


def format_detection_rate(dataset: Dataset) -> str:
    return f"{len(dataset.files) / (len(dataset.files) + len(dataset.skipped)):.2%}"


def measure_group_photos(pack: Pack, directory: Path) -> Iterator[list[str]]:
    annotated_count = detected_count = false_detection_count = 0
    for path, boxes in [*iter_annotated_photos(directory), (directory / "dogs.jpg", [])]:
        faces = pack.detect_faces(open_photo(path.read_bytes()))
        hit_count = len({select_face_in_box(faces, box) for box in boxes} - {None})
        annotated_count += len(boxes)
        detected_count += hit_count
        false_detection_count += len(faces) - hit_count
    yield ["Faces found in the group photos", f"{detected_count} of {annotated_count}"]
    yield ["False faces in those and a photo of dogs", str(false_detection_count)]


def measure_rotation_match_rate(pack: Pack, directory: Path, dataset: Dataset) -> str:
    """Return the share of photos, rotated without an EXIF tag, that match the upright photo."""

    def is_match(path: Path, degrees: int, upright_features: Floats) -> bool:
        buffer = io.BytesIO()
        Image.open(path).rotate(degrees, expand=True).save(buffer, "BMP")
        photo = open_photo(buffer.getvalue())
        return bool(
            any(
                pack.encode_faces(photo, pack.detect_faces(photo)[:1]) @ upright_features
                > pack.match_threshold
            )
        )

    rows = np.random.default_rng(0).permutation(len(dataset.files))[:_ROTATED_PHOTO_COUNT]
    outcomes = [
        is_match(directory / dataset.files[row], degrees, dataset.raw_features[row])
        for row in rows
        for degrees in _ROTATION_DEGREES
    ]
    return f"{np.mean(outcomes):.1%}"


def list_genuine_pairs(lfw_directory: Path) -> list[list[Path]]:
    """Return two photos of each held-out person who has two."""
    people = [path for path in sorted(lfw_directory.iterdir()) if get_half(path.name) == "report"]
    return [paths[:2] for person in people if len(paths := sorted(person.iterdir())) > 1]


def iter_scenes(count: int) -> Iterator[tuple[str, Size, Placement | None, list[list[Slot]]]]:
    """Yield a row name, the photo size, an upright companion and the face slots of each photo."""
    grid = [(411 + 703 * column, 407 + 655 * row) for row in range(4) for column in range(5)]
    portrait = Placement(Path(), (2000, 1800), 800)
    for size in (_12_MP, _24_MP):
        for width in (40, 32):
            name = f"{width} px faces, 20 in {size[0] * size[1] // 10**6} MP"
            yield name, size, None, [[(centre, width, 0) for centre in grid]] * (count // len(grid))
    lone_faces = [[(grid[index % 5], 40, 0.0)] for index in range(count // 4)]
    yield "One 40 px face alone in 12 MP", _12_MP, None, lone_faces
    yield "One 40 px face behind a large one in 12 MP", _12_MP, portrait, lone_faces
    neighbour = Placement(Path(), (120, 190), 80)
    for degrees in (90, 180, 270, 45, 135):
        name = f"A head at {degrees} degrees beside an upright one"
        yield name, (500, 375), neighbour, [[((350, 190), 80, degrees)]] * count


def measure_scenes(pack: Pack, data: Path, count: int) -> Iterator[list[str]]:
    """Yield the share of pasted faces that match another photo of their person."""
    builder, pairs = SceneBuilder(data / "groups"), list_genuine_pairs(data / "lfw")

    @cache
    def encode_reference(index: int) -> Floats:
        photo = open_photo(pairs[index][1].read_bytes())
        return pack.encode_faces(photo, pack.detect_faces(photo)[:1])

    for name, size, companion, photos in iter_scenes(count):
        outcomes: list[bool] = []
        for slots in photos:
            start = len(outcomes)
            placements = [Placement(pairs[row][0], *slot) for row, slot in enumerate(slots, start)]
            companions = [companion._replace(path=pairs[-1 - start][0])] if companion else []
            photo = open_photo(builder.build_jpeg(size, companions + placements))
            faces = pack.detect_faces(photo)
            for row, (_, (x, y), width, _) in enumerate(placements, start):
                face = select_face_in_box(faces, Box(x - width // 2, y - width // 2, width, width))
                scores = pack.encode_faces(photo, [face] if face else []) @ encode_reference(row).T
                outcomes.append(bool((scores > pack.match_threshold).any()))
        yield [f"{name}, matched", f"{sum(outcomes)} of {len(outcomes)}"]


def measure_selfie_search(pack_source: str, data: Path) -> list[str]:
    """Return the CPU time of a search by a 12 MP selfie, over that of decoding it with Pillow."""
    builder, pairs = SceneBuilder(data / "groups"), list_genuine_pairs(data / "lfw")[:_SELFIE_COUNT]
    search_seconds = decode_seconds = 0.0
    with (
        tempfile.TemporaryDirectory() as data_directory,
        open_api(
            Settings(data_dir=Path(data_directory), pack=pack_source, api_key=ADMIN_KEY), None
        ) as api,
    ):
        collection = CollectionApi.create(api)
        collection.add_photos([second for _, second in pairs])
        for first, _ in pairs:
            selfie = builder.build_jpeg(_12_MP, [Placement(first, (2000, 1500), 1000)])
            search_seconds += measure_cpu_seconds(partial(collection.search_by_photos, [selfie]))
            decode_seconds += measure_cpu_seconds(partial(decode_whole_image, selfie))
    name = "A search with a 12 MP selfie, in CPU time of decoding it"
    return [name, f"{search_seconds / decode_seconds:.2f}"]


def decode_whole_image(data: bytes) -> None:
    Image.open(io.BytesIO(data)).load()


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3))


def measure_data_sets(pack: Pack, data: Path) -> list[list[str]]:
    lfw, cfp = (
        read_photo_directory(data / name, pack, DeepRecipe(pack)) for name in ("lfw", "cfp")
    )
    pairs = read_pairs(data / "lfw-pairs.txt", lfw)
    accuracy = verify_pairs(pairs, lfw.labels, lambda _training: lfw.raw_features)["accuracy"]
    return [
        ["LFW photos with a face found", format_detection_rate(lfw)],
        ["CFP photos with a face found", format_detection_rate(cfp)],
        *measure_group_photos(pack, data / "groups"),
        [
            "Untagged, rotated LFW photos that match",
            measure_rotation_match_rate(pack, data / "lfw", lfw),
        ],
        ["Accuracy on the LFW pairs", f"{accuracy:.2%}"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains lfw/, lfw-pairs.txt, cfp/ and groups/")
    parser.add_argument("--pack", default="trial", help=PACK_HELP)
    parser.add_argument("--scenes", action="store_true", help="measure on composed photos instead")
    parser.add_argument("--faces", type=int, default=100, help="faces per row of --scenes")
    options = parser.parse_args()
    data, pack = options.data, load_pack(options.pack)
    if options.scenes:
        rows = [
            *measure_scenes(pack, data, options.faces),
            measure_selfie_search(options.pack, data),
        ]
    else:
        rows = measure_data_sets(pack, data)
    print(format_table(["Measure", pack.name], rows))


if __name__ == "__main__":
    main()
