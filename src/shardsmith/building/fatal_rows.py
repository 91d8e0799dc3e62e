"""How long a row may take, and the reject for one that kills or hangs its worker."""

from ..errors import Reject
from ..processor import Processor
from ..record import Record
from ..workers.pool import WorkerFailure
from .listing import Listing
from .rejects import TIMEOUT

_SECONDS_PER_ROW = 120
_SECONDS_PER_BYTE = 10 / 1e6


def past_limit(timeout: float | None, records: Listing, rows: range, spent: float) -> float | None:
    """The seconds that these `rows` of the records may take, if `spent` is past them."""
    if timeout:
        return timeout * len(rows) if spent >= timeout * len(rows) else None
    if spent < _SECONDS_PER_ROW:
        return None
    in_hand = (row for row in records[rows.start : rows.stop] if isinstance(row, Record))
    media_bytes = sum(map(Processor().estimate_bytes, in_hand))
    limit = _SECONDS_PER_ROW + round(media_bytes * _SECONDS_PER_BYTE)
    return limit if spent >= limit else None


def fatal_reject(failure: WorkerFailure) -> Reject:
    reason, remedy = ("crash", "") if failure.hung_for is None else (TIMEOUT, ", by --sample-timeout")
    return Reject(reason, f"the worker that processed it {failure}{remedy}")
