"""The entry point of an evaluation, which runs all protocols on a dataset."""

from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from facesearch.evaluation.dataset import Dataset
from facesearch.evaluation.pairs import Pairs, verify_pairs
from facesearch.evaluation.protocols import run_joint_protocol, run_on_the_fly_protocol
from facesearch.evaluation.split import Split

Report = dict[str, Any]


def make_report(
    dataset: Dataset,
    split: Split,
    pairs: Pairs | None,
    seed: int,
    report_stage: Callable[[str], None],
) -> Report:
    """Return the contents of report.json. Call `report_stage` with a message before each stage."""
    rng = np.random.default_rng(seed)
    # A search in the service is single-threaded, so this makes the latencies comparable.
    with threadpool_limits(1):
        report_stage("Training classifiers on the fly")
        report = run_on_the_fly_protocol(dataset, split, rng)
        report_stage("Training classifiers jointly")
        report["joint"] = run_joint_protocol(dataset, split, rng)
    if pairs is not None:
        report_stage("Verifying pairs")
        report["pairs"] = verify_pairs(
            pairs, dataset.labels, lambda training: dataset.fit_features(training).features
        )
    report["data"] = {
        "recipe": dataset.recipe.name if dataset.recipe else None,
        "seed": seed,
        "faces": len(dataset.labels),
        "people": len(dataset.person_names),
        "skipped": dataset.skipped,
    }
    return report
