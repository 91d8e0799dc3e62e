"""Shows the listed corpus, once, to the steps that learn from it before any row is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..corpus.splits import is_evaluation, is_training
from ..errors import ShardsmithError
from ..record import Record
from ..storage.files import digest
from ..storage.links import check_names
from .hooks import has_fit
from .job import Job
from .listing import Listing


@dataclass(frozen=True)
class _Records:
    """Read from disk on each pass, without the rows that were rejected or filtered."""

    listing: Listing

    def __iter__(self) -> Iterator[Record]:
        return (row for row in self.listing if isinstance(row, Record))


def fit_steps(job: Job, listings: Sequence[Listing]) -> tuple[Job, dict[str, str]]:
    """The job with what its steps have learned in its fingerprint, and the text of their files by name."""
    splits = {listing.split: _Records(listing) for listing in listings}
    names = _training_splits(list(splits), [holdout.split for holdout in job.settings.holdout])
    training = {name: splits.pop(name) for name in names}
    files: dict[str, str] = {}
    for step in job.chain.steps:
        if not has_fit(step.processor):
            continue
        with job.chain.context():
            own = dict(step.processor.fit_to_corpus(dict(training), dict(splits)) or {})  # type: ignore[attr-defined]
        for name, text in own.items():
            try:
                check_names(name)
                if name in files or not name.strip(".") or not isinstance(text, str):
                    raise ValueError("each needs a name of its own, and text")
            except (TypeError, ValueError) as error:
                raise ShardsmithError(f"Processor {step.name} cannot save {name!r}: {error}.") from None
        files |= own
        job = replace(job, fingerprint=digest([job.fingerprint, step.processor.fingerprint(), own]))
    return job, files


def _training_splits(splits: list[str], held_out: list[str]) -> list[str]:
    rest = [split for split in splits if split not in held_out]
    # Rows are held out of what is trained on, whatever it is called.
    unnamed = [split for split in rest if held_out or not is_evaluation(split)]
    return list(filter(is_training, rest)) or unnamed
