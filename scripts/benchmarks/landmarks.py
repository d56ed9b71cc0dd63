"""Measure the landmark model's error and speed on people held out from its training."""

import argparse
import time
from pathlib import Path

import numpy as np

from facesearch.evaluation.landmarks import compute_mean_errors, read_landmark_dataset
from facesearch.evaluation.markdown import format_table
from facesearch.services.recognition.packs import load_pack
from facesearch.vision.recipes.landmarks import train_cascade


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory of photos")
    parser.add_argument("landmarks", type=Path, help="a CSV file of annotated landmarks")
    parser.add_argument("packs", nargs="+", type=load_pack, help="packs whose detectors to use")
    arguments = parser.parse_args()

    rows = []
    for pack in arguments.packs:
        annotated_faces = read_landmark_dataset(arguments.directory, arguments.landmarks, pack)
        cascade, test_faces = (
            train_cascade(annotated_faces.select_faces(held_out=False)),
            annotated_faces.select_faces(held_out=True),
        )
        initial_error, final_error = compute_mean_errors(cascade, test_faces)
        crops = [face.render_crop(np.zeros((5, 2)))[0] for face in test_faces]
        start = time.process_time()
        for crop in crops:
            cascade.locate_landmarks(crop)
            cascade.locate_landmarks(np.fliplr(crop))
        ms = 1000 * (time.process_time() - start) / len(crops)
        rows.append(
            [
                pack.name,
                str(len(test_faces)),
                f"{initial_error:.2%}",
                f"{final_error:.2%}",
                f"{ms:.2f}",
            ]
        )
    print(format_table(["Pack", "Faces", "Starting error", "Final error", "ms, both halves"], rows))


if __name__ == "__main__":
    main()
