"""The values of one measure, in bounded memory."""

import math

import numpy as np

# It keeps 14 significant bits, so whole numbers up to 16,384 stay exact and others move by under 0.013%.
_KEPT_BITS = np.uint32(0xFFFFFC00)


class Distribution:
    """Counts of rounded values. The count, sum and extremes are of the values as they were."""

    def __init__(self) -> None:
        self.count, self.total, self.least, self.most = 0, 0.0, math.inf, -math.inf
        self.values, self.counts = np.empty(0, np.float32), np.empty(0, np.int64)
        """The distinct values in order, and how often each came."""

    @staticmethod
    def rounded(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32).view(np.uint32) & _KEPT_BITS).view(np.float32)

    def add(self, values: np.ndarray) -> None:
        if not len(values := values[np.isfinite(values)]):
            return
        self.count += len(values)
        self.total += float(values.sum(dtype=np.float64))
        self.least, self.most = min(self.least, float(values.min())), max(self.most, float(values.max()))
        values, counts = np.unique(self.rounded(values), return_counts=True)
        self.values, places = np.unique(np.concatenate([self.values, values]), return_inverse=True)
        self.counts = np.bincount(places, np.concatenate([self.counts, counts]))

    def quantile(self, share: float) -> float:
        """The least value that this share of all are no greater than."""
        return max(self.least, float(self.values[self.counts.cumsum().searchsorted(share * self.count)]))
