"""How often a reply names a stranger among a person's examples, and how often a genuine one."""

import numpy as np

from facesearch.core.outliers import find_outliers
from facesearch.core.starter import make_starter_pool
from scripts.benchmarks.labelled_faces import create_argument_parser, load_labelled_faces


def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    faces = load_labelled_faces(options.lfw, options.pack).select_half(options.half)
    pool = make_starter_pool(options.pack.basis)
    rng = np.random.default_rng(0)
    print("| Examples | People | Stranger named | Genuine example named |")
    print("| --- | --- | --- | --- |")
    for count in (2, 3, 10):
        stranger_flags, genuine_flags = [], []
        for rows in faces.group_rows_by_person(count):
            examples = faces.features[rng.choice(rows, count, replace=False)]
            stranger = rng.choice(faces.features[faces.labels != faces.labels[rows[0]]], 1)
            genuine_flags.append(find_outliers(pool, examples))
            stranger_flags.append(find_outliers(pool, np.vstack([examples, stranger]))[-1])
        rates = f"{np.mean(stranger_flags):.1%} | {np.mean(genuine_flags):.1%}"
        print(f"| {count} | {len(stranger_flags)} | {rates} |")


if __name__ == "__main__":
    main()
