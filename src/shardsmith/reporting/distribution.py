"""The values of one measure, in bounded memory."""

import math

import numpy as np

# It keeps 14 significant bits, so whole numbers up to 16,384 stay exact and others move by under 0.013%.
_KEPT_BITS = np.uint32(0xFFFFFC00)
_MOST_WAITING = 1 << 19


class Distribution:
    """Counts of rounded values. The count, sum and extremes are of the values as they were."""

    def __init__(self) -> None:
        self.count, self.total, self.least, self.most = 0, 0.0, math.inf, -math.inf
        self._values, self._counts = np.empty(0, np.float32), np.empty(0, np.int64)
        self._waiting: list[np.ndarray] = []
        self._counted = 0

    @staticmethod
    def rounded(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32).view(np.uint32) & _KEPT_BITS).view(np.float32)

    def add(self, values: np.ndarray) -> None:
        if not len(values := values[np.isfinite(values)]):
            return
        self.count += len(values)
        self.total += float(values.sum(dtype=np.float64))
        self.least, self.most = min(self.least, float(values.min())), max(self.most, float(values.max()))
        self._waiting.append(self.rounded(values))
        if self.count - self._counted > _MOST_WAITING:
            self.counted()

    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values in order, and how often each came."""
        if self._waiting:
            values, counts = np.unique(np.concatenate(self._waiting), return_counts=True)
            self._values, places = np.unique(np.concatenate([self._values, values]), return_inverse=True)
            self._counts = np.bincount(places, np.concatenate([self._counts, counts])).astype(np.int64)
            self._waiting, self._counted = [], self.count
        return self._values, self._counts

    def quantile(self, share: float) -> float:
        """The least value that this share of all are no greater than."""
        values, counts = self.counted()
        return max(self.least, float(values[counts.cumsum().searchsorted(share * self.count)]))
