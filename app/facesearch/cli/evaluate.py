"""`facesearch evaluate`."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from facesearch.errors import InvalidInputError, SetupError


def evaluate(
    source: Annotated[
        Path,
        typer.Argument(
            exists=True,
            metavar="DIRECTORY|NPZ",
            help="One subdirectory per person, or an .npz with `features` and `labels`.",
        ),
    ],
    out: Annotated[Path, typer.Option(file_okay=False, help="The output directory.")],
    pack: Annotated[
        str, typer.Option(envvar="FACESEARCH_PACK", help="opencv, trial or a pack directory.")
    ] = "opencv",
    recipe: Annotated[
        Literal["deep", "pixels", "fused"], typer.Option(help="The feature extraction method.")
    ] = "deep",
    split: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A CSV with `file` or `person`, and `split`: train, test or example.",
        ),
    ] = None,
    pairs: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Pairs to verify, as in LFW's pairs.txt."),
    ] = None,
    landmark_model: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The train-landmarks model for `fused`."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Random seed for splits and examples.")] = 0,
) -> None:
    """Measure every search method on your own labelled photos or features."""
    if find_spec("matplotlib") is None:
        detail = "matplotlib is not installed. Run `pip install '.[evaluate]'` in the checkout."
        raise SetupError("missing_extra", detail)
    if source.is_file() and recipe != "deep":
        detail = f"--recipe {recipe} requires photos. Pass a directory, or omit --recipe."
        raise InvalidInputError("vectors_only", detail)

    import numpy as np

    from facesearch.evaluation.dataset import read_features, read_photo_directory
    from facesearch.evaluation.markdown import format_report
    from facesearch.evaluation.pairs import read_pairs
    from facesearch.evaluation.plots import draw_plots
    from facesearch.evaluation.report import make_report
    from facesearch.evaluation.split import read_split, split_by_person
    from facesearch.services.recognition.packs import load_pack
    from facesearch.vision.recipes.factory import load_recipe

    out.mkdir(parents=True, exist_ok=True)
    if source.is_file():
        dataset = read_features(source)
    else:
        loaded_pack = load_pack(pack)
        dataset = read_photo_directory(
            source, loaded_pack, load_recipe(recipe, loaded_pack, None, landmark_model)
        )
    rng = np.random.default_rng(seed)
    report = make_report(
        dataset,
        read_split(split, dataset, rng) if split else split_by_person(dataset.labels, rng),
        read_pairs(pairs, dataset) if pairs else None,
        seed,
        lambda stage: typer.echo(f"{stage}...", err=True),
    )
    (out / "report.json").write_text(json.dumps(report, indent=1), "utf-8")
    markdown = format_report(report)
    (out / "report.md").write_text(markdown, "utf-8")
    draw_plots(report, out)
    typer.echo(markdown)
