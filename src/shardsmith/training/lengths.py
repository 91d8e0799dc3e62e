"""The length of each row of a source, without reading the rows."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..dataset.statistics import MEASURE_PREFIX, checked_statistics
from ..dataset.stored import StoredSplit
from ..errors import UsageError, explaining_os_errors, suggest
from ..formats.receipts import STATISTICS, Receipt
from ..storage.paths import for_each

# What an empty row counts as, so that a batch of them has an end.
_SHORTEST = 2.0**-10
_MEASURED_COLUMNS = ("duration", "visual_tokens")


def checked_lengths(
    source: str, stored: StoredSplit | None, length: Any, budget: float, *, whole: bool
) -> np.ndarray:
    if not isinstance(length, str):
        raise UsageError('Say what max_batch_length counts: length="duration" or length="length" (tokens).')
    if stored is None:
        raise UsageError(f"{source} is not a built dataset, so its lengths are unknown. Build it first.")
    with explaining_os_errors(f"{source} cannot be read"):
        lengths = _lengths(source, stored, length)

    def refuse(wrong: np.ndarray, problem: str, advice: str) -> None:
        if count := np.count_nonzero(wrong):
            at = int(wrong.argmax())
            key = next(islice(stored.keys(), at, None))
            problem = problem.format(lengths[at]) + (f", and so for {count - 1:,} more" if count > 1 else "")
            raise UsageError(f"Row {key} of {source}: its {length} is {problem}. {advice}")

    refuse(~(lengths >= 0), "missing or negative", "Build the dataset again without such rows.")
    advice = "Raise that, or build the dataset again without such rows."
    refuse(lengths > np.float32(budget), f"{{:g}}, over the max_batch_length of {budget:g}", advice)
    if whole:
        refuse(lengths % 1 > 0, "{:g}, which is no number of tokens", 'Pack by length="length".')
    return lengths.clip(_SHORTEST)


def _lengths(source: str, stored: StoredSplit, length: str) -> np.ndarray:
    """In float32 as the statistics have them, so that a pushed copy, which has none, is batched alike."""
    is_conversation = {"messages", "input_ids", "length"} <= stored.features.keys()
    measure = "tokens" if length == "length" and is_conversation else length
    columns = [field.name for field in stored.features.arrow_schema if _is_number(field.type)]
    # A column wins over a measure that only shares its name.
    is_column = measure == length and length in columns and length not in _MEASURED_COLUMNS
    measures = [] if is_column else _measures(stored)
    if measure in measures:
        return np.concatenate(for_each(stored.out, partial(_measured, stored, measure), stored.receipts))
    if length not in columns:
        known = {*columns, *measures}
        raise UsageError(f"{source} has no {length} to batch by. {suggest(length, known) if known else ''}")
    return np.asarray(stored.column(length).to_numpy(), np.float32)


def _measures(stored: StoredSplit) -> list[str]:
    if not all(STATISTICS in shard.files for shard in stored.receipts):
        return []
    names = next(checked_statistics(stored.out, stored.receipts[0])).schema.names
    return [name.removeprefix(MEASURE_PREFIX) for name in names if name.startswith(MEASURE_PREFIX)]


def _measured(stored: StoredSplit, measure: str, shard: Receipt) -> np.ndarray:
    """A row with several values, such as the frames of its videos, has their sum. One with none has NaN."""
    parts = []
    for batch in checked_statistics(stored.out, shard):
        values = batch[MEASURE_PREFIX + measure]
        sums = np.bincount(pc.list_parent_indices(values), values.flatten(), len(values))
        parts.append(np.where(pc.list_value_length(values), sums, np.nan).astype(np.float32))
    return np.concatenate(parts)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))
