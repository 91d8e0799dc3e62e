"""The blocks that a split has open, within a number of bytes."""

from collections import OrderedDict
from contextlib import suppress

from ..formats.open_block import OpenBlock


class BlockCache:
    """It has no lock, so a fork can never inherit a held one. Each step is a single operation on a dict.

    The oldest block goes first. In a shuffled order, one that was just used is no likelier to be used next.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._blocks: OrderedDict[int, OpenBlock] = OrderedDict()
        self._newest = range(0)

    def get(self, first: int) -> OpenBlock | None:
        """The block that starts at that position of the split."""
        return self._blocks.get(first)

    def add(self, positions: range, block: OpenBlock, wanted: int) -> None:
        """`wanted` is the position that it was opened for."""
        # Reading in order never comes back, so it keeps only the block that it is in.
        if wanted == self._newest.stop:
            self._drop(self._blocks.pop(self._newest.start, None))
        with suppress(KeyError):
            while self._bytes + block.nbytes > self._max_bytes:
                self._drop(self._blocks.popitem(last=False)[1])
        if self._blocks.setdefault(positions.start, block) is block:
            self._bytes += block.nbytes
        self._newest = positions

    def _drop(self, block: OpenBlock | None) -> None:
        if block is not None:
            self._bytes -= block.nbytes
