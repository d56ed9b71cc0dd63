"""Time feature extraction on one core, against face_recognition (the trial pack's encoder)."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from facesearch.evaluation.markdown import format_table
from facesearch.services.recognition.packs import load_pack
from facesearch.vision.pack import Pack
from facesearch.vision.photo import open_photo
from scripts.benchmarks.labelled_faces import DIRECTORY_HELP, PACK_HELP
from scripts.benchmarks.peer_dlib import time_peer

_ROUND_COUNT = 3
_LARGE_PHOTO_SIZE = (4000, 3000)
_FACES_PER_LARGE_PHOTO = 3
# Noise in grey levels, which makes a JPEG as large and as slow to decode as a phone's.
_NOISE_STD = 4
_JPEG_QUALITY = 92


def make_large_photos(
    lfw_paths: Sequence[Path], backdrop: Path, count: int, output_directory: Path
) -> list[Path]:
    """Write `count` 12 MP JPEGs: `backdrop` with three LFW photos (100 px faces) pasted on."""
    rng = np.random.default_rng(0)
    enlarged = Image.open(backdrop).convert("RGB").resize(_LARGE_PHOTO_SIZE)
    noise = rng.normal(0, _NOISE_STD, (*_LARGE_PHOTO_SIZE[::-1], 1))
    background = Image.fromarray(np.clip(np.asarray(enlarged) + noise, 0, 255).astype(np.uint8))
    column_width = _LARGE_PHOTO_SIZE[0] // _FACES_PER_LARGE_PHOTO
    paths = [output_directory / f"large-{number}.jpg" for number in range(count)]
    for path in paths:
        canvas = background.copy()
        for column in range(_FACES_PER_LARGE_PHOTO):
            face_photo = Image.open(lfw_paths[rng.integers(len(lfw_paths))])
            left, top = rng.integers(
                (column_width - face_photo.width, canvas.height - face_photo.height)
            )
            canvas.paste(face_photo, (column * column_width + left, top))
        canvas.save(path, quality=_JPEG_QUALITY)
    return paths


def time_pack(pack: Pack, paths: Sequence[Path]) -> tuple[float, int]:
    """Return the CPU seconds to read, detect and encode all `paths`, and the face count."""
    start, face_count = time.process_time(), 0
    for path in paths:
        photo = open_photo(path.read_bytes())
        face_count += len(pack.encode_faces(photo, pack.detect_faces(photo)))
    return time.process_time() - start, face_count


def compare_with_peer(name: str, pack: Pack, paths: Sequence[Path], upsample: int) -> list[str]:
    """Return a table row with each side's fastest round. Rounds alternate to even out noise."""
    rounds = [(time_pack(pack, paths), time_peer(paths, upsample)) for _ in range(_ROUND_COUNT)]
    (our_seconds, our_faces), (peer_seconds, peer_faces) = map(min, zip(*rounds, strict=True))
    times = [f"{seconds / len(paths) * 1000:.1f}" for seconds in (our_seconds, peer_seconds)]
    ratio = f"{peer_seconds / our_seconds:.1f}x"
    return [f"{len(paths)} {name}", *times, ratio, f"{our_faces} / {peer_faces}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("backdrop", type=Path, help="any photo without a face")
    parser.add_argument("--pack", type=load_pack, default="trial", help=PACK_HELP)
    parser.add_argument("--photos", type=int, default=400, help="the number of LFW photos to time")
    options = parser.parse_args()
    lfw_paths = sorted(options.lfw.glob("*/*.jpg"))
    sample_rows = np.random.default_rng(0).permutation(len(lfw_paths))[: options.photos]
    with tempfile.TemporaryDirectory() as output_directory:
        large_paths = make_large_photos(lfw_paths, options.backdrop, 6, Path(output_directory))
        rows = [
            compare_with_peer(
                "of LFW", options.pack, [lfw_paths[row] for row in sample_rows], upsample=1
            ),
            compare_with_peer("of 12 MP", options.pack, large_paths, upsample=0),
        ]
    headings = ["Photos", f"{options.pack.name}, ms", "Peer, ms", "Ratio", "Faces, ours / peer's"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
