"""`facesearch train-landmarks`."""

from pathlib import Path
from typing import Annotated

import typer


def train_landmarks(
    directory: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="The photo directory.")
    ],
    landmarks: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A CSV: file, x0, y0, x1, y1, ...")
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The output .npz file.")],
    pack: Annotated[
        str,
        typer.Option(envvar="FACESEARCH_PACK", help="The pack that detects the faces."),
    ] = "opencv",
) -> None:
    """Train the landmark model that provides the shape features of the recipe `fused`."""
    from facesearch.core.arrays import arrays_to_bytes
    from facesearch.evaluation.landmarks import compute_held_out_errors, read_landmark_dataset
    from facesearch.services.recognition.packs import load_pack
    from facesearch.vision.recipes.landmarks import train_cascade

    out.parent.mkdir(parents=True, exist_ok=True)
    dataset = read_landmark_dataset(directory, landmarks, load_pack(pack))
    for filename in dataset.skipped:
        typer.echo(f"Skipped {filename}: no face was detected at its landmarks.", err=True)
    initial_error, final_error = compute_held_out_errors(dataset)
    typer.echo(
        f"Mean error on {len(dataset.select_faces(held_out=True))} held-out faces: "
        f"{final_error:.2%} of the interocular distance, from {initial_error:.2%} before training."
    )
    out.write_bytes(arrays_to_bytes(train_cascade(dataset.faces).to_arrays()))
    typer.echo(f"Wrote {out}, trained on all {len(dataset.faces)} faces.")
