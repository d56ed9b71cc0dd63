"""Run all speed benchmarks in sequence and print their tables."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from facesearch.services.recognition.packs import load_pack
from scripts.benchmarks.labelled_faces import DIRECTORY_HELP, load_labelled_faces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("backdrop", type=Path, help="any photo without a face")
    parser.add_argument("--pack", default="trial", help="the pack of the large collections")
    parser.add_argument("--sizes", nargs="+", default=["100000", "1000000", "10000000"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        features_path = Path(temp_directory, "features.npz")
        np.savez(features_path, **vars(load_labelled_faces(options.lfw, load_pack(options.pack))))
        commands = [
            ["features", options.lfw, options.backdrop],
            ["uploads", options.lfw, options.backdrop, "--pack", options.pack],
            ["many_collections"],
            ["sync"],
            ["interfaces", options.lfw],
            ["identify", features_path, "--pack", options.pack],
            ["index", features_path, "--pack", options.pack, "--hnsw", temp_directory],
        ]
        for size in options.sizes:
            arguments = [features_path, "--pack", options.pack, "--size", size]
            arguments += ["--keep", temp_directory]
            if int(size) <= 1_000_000:
                commands.append(["peers", *arguments, "--peers", "flat", "pgvector"])
                commands.append(["large_operations", *arguments])
            commands.append(["large", *arguments])
            if int(size) == 1_000_000:
                commands.append(["grouping_large", *arguments])
        for module, *arguments in commands:
            print(f"\n## {module}\n", flush=True)
            command = [sys.executable, "-m", f"scripts.benchmarks.{module}", *arguments]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
