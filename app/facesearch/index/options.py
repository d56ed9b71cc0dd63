"""The user-configurable options of a collection's index."""

from dataclasses import dataclass
from typing import Literal

IndexKind = Literal["auto", "scan", "coarse-to-fine", "pca", "milvus"]


@dataclass(frozen=True)
class IndexOptions:
    """None selects an option's default. Each kind ignores the options of the other kinds."""

    kind: IndexKind = "auto"
    cells: int | None = None  # coarse-to-fine, auto: number of IVF cells
    probes: int | None = None  # coarse-to-fine, auto: cells scanned per search
    dimensions: int | None = None  # pca, milvus: size of the reduced embedding
    refine: int | None = None  # pca: faces scored exactly per search
