"""Formatting of an evaluation report as Markdown."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from facesearch.evaluation.report import Report


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_report(report: Report) -> str:
    return "\n\n".join(_iter_paragraphs(report)) + "\n"


def _iter_paragraphs(report: Report) -> Iterator[str]:
    data, pool = report["data"], report["pool"]
    yield "# Evaluation"
    yield (
        f"{data['faces']:,} faces of {data['people']:,} people; recipe {data['recipe'] or 'none'}; "
        f"seed {data['seed']}. Skipped: {len(data['skipped']):,}, listed in report.json."
    )
    if report["fitted"]:
        yield f"The recipe was fitted as `{json.dumps(report['fitted'])}`."
    yield "## Classifiers trained on the fly"
    yield from _format_protocol(report, "precision-recall.png")
    yield f"With the starter pool in place of the learned one, mAP is {pool['starter_map']:.4f}."
    yield "## Classifiers trained jointly"
    if report["joint"]:
        yield from _format_protocol(report["joint"], "precision-recall-joint.png")
    else:
        yield "Not run: too few people have two photos to train on and a third to find."
    yield "## Error (1 - mAP) by number of examples"
    yield from _format_learning_curve(report["examples"])
    if "pairs" in report:
        yield "## Pairs"
        yield from _format_pairs(report["pairs"])


def _format_protocol(protocol: dict[str, Any], plot_filename: str) -> Iterator[str]:
    split = protocol["split"]
    targets = "other photos of the same people" if split["same_people"] else "other people"
    yield (
        f"A pool of {protocol['pool']['stumps']:,} stumps was learned from "
        f"{split['training_faces']:,} faces of {split['training_people']:,} people. "
        f"The queries look for {targets} among {split['database_faces']:,} faces."
    )
    yield format_table(
        ["Method", "Queries", "mAP", "Top-1", "Top-5", "ms", "Speed-up"],
        map(_format_method_row, protocol["methods"]),
    )
    yield f"![Precision against recall]({plot_filename})"


def _format_method_row(method: dict[str, Any]) -> list[str]:
    template = "{name} {queries:,} {map:.4f} {top1:.2%} {top5:.2%} {ms:.3f} {speedup:.1f}"
    return template.format(**method).split()


def _format_learning_curve(curve: dict[str, Any]) -> Iterator[str]:
    rows = [[method, *map("{:.4f}".format, errors)] for method, errors in curve["error"].items()]
    yield format_table([f"Rule, on {curve['people']} people", *map(str, curve["counts"])], rows)
    yield "![Error by number of examples](examples.png)"


def _format_pairs(pairs: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Accuracy {pairs['accuracy']:.2%} +/- {pairs['standard_error']:.2%} on {pairs['pairs']:,} "
        f"pairs. {pairs['pairs_without_a_face']:,} lack a face and are rejected."
    )
    yield "![ROC](roc.png)"
