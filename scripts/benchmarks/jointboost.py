"""Time JointBoost on synthetic people, at the size in the model-based search paper."""

import argparse
import time

import numpy as np

from facesearch.core.basis import learn_basis
from facesearch.core.jointboost import Booster, build_classifiers
from facesearch.core.pool import GROUP_STUMPS
from facesearch.core.pool_learning import make_candidate_pool
from facesearch.evaluation.markdown import format_table

DIMENSION = 200
TRAINING_PHOTOS_PER_PERSON = 32
TEST_PHOTOS_PER_PERSON = 4


def generate_features(person_count: int) -> np.ndarray:
    """Return features of shape (photos, people, dimension).

    As with pixel features, the within-person variance exceeds the between-person variance.
    """
    rng = np.random.default_rng(0)
    centres = rng.normal(0, np.linspace(0.7, 0.1, DIMENSION), (person_count, DIMENSION))
    return centres + rng.normal(
        size=(TRAINING_PHOTOS_PER_PERSON + TEST_PHOTOS_PER_PERSON, person_count, DIMENSION)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=535)
    parser.add_argument("--stumps", type=int, default=2345)
    arguments = parser.parse_args()
    features = generate_features(arguments.classes)
    training, test = (
        part.reshape(-1, DIMENSION) for part in np.split(features, [TRAINING_PHOTOS_PER_PERSON])
    )
    classes = np.arange(len(training)) % arguments.classes

    wall_start, cpu_start = time.perf_counter(), time.process_time()
    candidates = make_candidate_pool(learn_basis(training, classes), GROUP_STUMPS)
    booster = Booster(candidates, candidates.encode(training), classes)
    rounds, distinct_stumps = [], set()
    while len(distinct_stumps) < arguments.stumps:
        rounds.append(booster.run_shared_round(np.ones(candidates.stump_count, bool)))
        distinct_stumps.add(rounds[-1].stumps[0])
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start

    classifiers = build_classifiers(candidates, booster.initial_biases, rounds)
    codes = candidates.encode(test)
    scores = [classifier.score(codes) for classifier in classifiers]
    class_counts = [np.sum(round_.above != round_.below) for round_ in rounds]
    results = {
        "Classes": f"{arguments.classes:,}",
        "Samples": f"{len(training):,}",
        "Distinct stumps": f"{len(distinct_stumps):,}",
        "Rounds": f"{len(rounds):,}",
        "Classes per stump": f"{np.mean(class_counts):.0f}",
        "Seconds": f"{wall_seconds:.0f}",
        "CPU seconds": f"{cpu_seconds:.0f}",
        "Top-1, other photos": f"{np.mean(np.argmax(scores, 0) == classes[: len(test)]):.1%}",
    }
    print(format_table(list(results), [list(results.values())]))


if __name__ == "__main__":
    main()
