"""The feature extraction baseline: face_recognition on conda-forge's dlib, built with BLAS."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from facesearch.trial.cache import get_cache_directory

# face_recognition_models imports pkg_resources, which later setuptools dropped.
_PACKAGES = ["python=3.11", "dlib=*=cpu*", "face_recognition", "setuptools<80"]
_SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_PROGRAM = """
import json, sys, time
import dlib, face_recognition

assert dlib.DLIB_USE_BLAS

def count_faces(path, upsample):
    image = face_recognition.load_image_file(path)
    boxes = face_recognition.face_locations(image, upsample)
    return len(face_recognition.face_encodings(image, boxes))

paths, upsample = json.load(sys.stdin)
count_faces(paths[0], upsample)
start = time.process_time()
faces = sum(count_faces(path, upsample) for path in paths)
print(json.dumps([time.process_time() - start, faces]))
"""


def time_peer(paths: Sequence[Path], upsample: int) -> tuple[float, int]:
    """Return the CPU seconds to encode `paths` on one core, excluding start-up, and the face count.

    `upsample` is the number of times that dlib doubles each photo before detection.
    """
    process = subprocess.run(
        [_install_peer(), "-W", "ignore", "-c", _PROGRAM],
        input=json.dumps([list(map(str, paths)), upsample]).encode(),
        stdout=subprocess.PIPE,
        env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
        check=True,
    )
    seconds, face_count = json.loads(process.stdout)
    return seconds, face_count


def _install_peer() -> Path:
    """Create the peer's environment if it is missing, and return its Python executable."""
    prefix = get_cache_directory() / "peers" / "dlib"
    python = prefix / "bin" / "python"
    if not python.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is not on the PATH. It is required to install face_recognition.")
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*command, *_PACKAGES], stdout=sys.stderr, check=True)
    return python
