"""The starter pool, which needs no labels and is a new collection's default."""

import numpy as np

from facesearch.core.basis import Basis
from facesearch.core.pool import GROUP_STUMPS, Pool

# In standard deviations: the step of the optimal uniform 16-level quantizer of a normal variable.
_THRESHOLD_STEP = 0.335
# An axis below both limits would lengthen the code for no gain. The trial pack has 51 such axes.
_MIN_IDENTITY_RATIO = 0.02
_MIN_RELATIVE_VARIANCE = 0.05  # relative to the mean over all axes


def make_starter_pool(basis: Basis) -> Pool:
    """Return a pool with 15 evenly spaced stumps on each informative axis of `basis`."""
    variances = basis.squared_axis_norms * basis.axis_std**2
    has_variance = variances >= _MIN_RELATIVE_VARIANCE * variances.mean()
    axes = np.flatnonzero(has_variance | (basis.identity_ratio >= _MIN_IDENTITY_RATIO))
    z_scores = (np.arange(GROUP_STUMPS) - GROUP_STUMPS // 2) * _THRESHOLD_STEP
    thresholds = np.outer(basis.axis_std[axes], z_scores).astype(np.float32)
    return Pool(basis, np.repeat(axes, GROUP_STUMPS), thresholds.ravel())
