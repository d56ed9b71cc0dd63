"""Fit the trial pack's basis on half of LFW's people. The benchmarks report on the other half.

Labeled Faces in the Wild is by Huang, Ramesh, Berg and Learned-Miller (2007).
"""

import argparse
from dataclasses import asdict
from pathlib import Path

from facesearch import trial
from facesearch.core.arrays import arrays_to_bytes
from facesearch.core.basis import learn_basis
from facesearch.services.recognition.packs import load_pack
from scripts.benchmarks.labelled_faces import SOURCE_HELP, load_labelled_faces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help=SOURCE_HELP)
    faces = load_labelled_faces(parser.parse_args().lfw, load_pack("trial")).select_half("fit")
    basis_path = Path(trial.__file__).with_name("basis.npz")
    basis_path.write_bytes(arrays_to_bytes(asdict(learn_basis(faces.features, faces.labels))))
    print(f"Fitted {basis_path} on {len(faces):,} photos of {len(set(faces.labels)):,} people.")


if __name__ == "__main__":
    main()
