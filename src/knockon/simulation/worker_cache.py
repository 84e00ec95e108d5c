"""A cache through which the consecutive tasks of one worker reuse an `Analysis`."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knockon.data import Experiment
from knockon.estimators import Analysis
from knockon.numerics.arrays import Bools


class AnalysisInputs(NamedTuple):
    """The inputs that determine an analysis.

    Attributes:
        setup: The setup that holds the design and the options. It is compared by identity.
        data: The population's network and default assignment.
        measured: Mask of the units that have an outcome, shape (N,).
    """

    setup: object
    data: Experiment
    measured: Bools

    def matches(self, other: AnalysisInputs) -> bool:
        return (
            self.setup is other.setup
            and self.data.network is other.data.network
            and self.data.treatment is other.data.treatment
            and np.array_equal(self.measured, other.measured)
        )


class _CacheEntry(NamedTuple):
    inputs: AnalysisInputs
    analysis: Analysis


class WorkerCache(threading.local):
    """Each thread's most recent analysis, which populations that differ only in their outcomes reuse.

    An analysis memoizes its intermediate results without a lock, so threads do not share one.
    """

    _entry: _CacheEntry | None = None

    def get_analysis(self, inputs: AnalysisInputs, build_analysis: Callable[[], Analysis]) -> Analysis:
        """Return the cached analysis if it has the same `inputs`. Otherwise build one and cache it."""
        if self._entry is None or not self._entry.inputs.matches(inputs):
            # Evicting first keeps only one analysis in memory.
            self._entry = None
            self._entry = _CacheEntry(inputs, build_analysis())
        return self._entry.analysis
