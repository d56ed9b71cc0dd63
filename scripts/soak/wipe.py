"""Time SQLite's secure delete, which zeroes unallocated bytes and blocks writes while it runs.

python -m scripts.soak.wipe [--faces 1000000]
"""

import argparse
import io
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from facesearch.container import open_container
from facesearch.formats.vector_files import MAX_ROWS
from facesearch.services.admin.storage import open_database
from facesearch.settings import MIB, Settings
from facesearch.store.db.secure_delete import SecureDeleter, request_secure_delete
from harness.serving import make_npz
from harness.synthetic import generate_faces


def add_synthetic_faces(settings, face_count):
    with open_container(settings) as service:
        service.collections.create_collection("vectors", dimension=128)
        for start in range(0, face_count, MAX_ROWS):
            features, _ = generate_faces(min(MAX_ROWS, face_count - start), 1, seed=start)
            labels = np.random.default_rng(start).integers(face_count, size=len(features))
            service.vectors.add_vectors(
                "vectors", io.BytesIO(make_npz(features=features, labels=labels))
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=int, default=1_000_000)
    face_count = parser.parse_args().faces
    with tempfile.TemporaryDirectory() as data_dir, closing(SecureDeleter()) as wiper:
        settings = Settings(data_dir=Path(data_dir), pack="trial")
        add_synthetic_faces(settings, face_count)
        with open_database(settings) as database:
            print(f"{face_count:,} faces, {database.file.stat().st_size / MIB:,.0f} MiB\n")
            print("| Run | Seconds | CPU seconds |\n| --- | --- | --- |")
            for run_name in ("first", "next"):
                with database.begin_write() as connection:
                    request_secure_delete(connection)
                wall_start, cpu_start = time.perf_counter(), time.process_time()
                wiper.zero_unused_bytes(database)
                wall_seconds = time.perf_counter() - wall_start
                cpu_seconds = time.process_time() - cpu_start
                print(f"| {run_name} | {wall_seconds:.2f} | {cpu_seconds:.2f} |")


if __name__ == "__main__":
    main()
