"""Gathers the characters of a corpus's transcripts, for `--vocabulary new`."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from shardsmith import Record, Reject, UsageError
from shardsmith.corpus import logger, some

from .vocabulary import BAR, DELIMITER, characters_in

Splits = Mapping[str, Iterable[Record]]
TWO_BUILDS = (
    "Build the text first, with --processor audio as the last step, and then build from that dataset with "
    "--vocabulary new."
)
_SHOWN = 20


def gather(
    training: Splits, others: Splits, text_of: Callable[[str | None], str]
) -> tuple[set[str], set[str]]:
    """The characters of the training splits, and those that only the others have."""

    def texts(records: Iterable[Record]) -> Iterator[str]:
        for record in records:
            with suppress(Reject):
                yield text_of(record.fields.get("text"))

    if not training:
        raise UsageError(
            f"--vocabulary new is made of the training split, and this build has only {', '.join(others)}. "
            "Build them together, or pass --vocabulary with the training set's processor folder."
        )
    known, not_composed, names = set[str](), 0, ", ".join(training)
    for text in (text for records in training.values() for text in texts(records)):
        known |= characters_in(text)
        not_composed += not unicodedata.is_normalized("NFC", text)
    if not known:
        raise UsageError(
            f"--vocabulary new is made before any step runs, and {names} has no text then. "
            f"If a step writes the text: {TWO_BUILDS}"
        )
    logger.warning("The vocabulary has the %d characters of %s.", len(known), names)
    if BAR in known:
        logger.warning("%s parts words in the labels, so a bar in the text is spelled %s.", DELIMITER, BAR)
    if not_composed:
        logger.warning(
            "The text of %s is not NFC in %s of its rows, so a letter may have two spellings. "
            "See --normalize nfc.",
            names,
            f"{not_composed:,}",
        )
    lacking = set[str]()
    for split, records in others.items():
        rows, counts = 0, Counter[str]()
        for text in texts(records):
            counts.update(unknown := characters_in(text) - known)
            rows += bool(unknown)
        if rows:
            logger.warning(
                "%s has characters that %s lacks, in %s of its rows: %s. They are unknown tokens: see "
                "--unknown-tokens.",
                split,
                names,
                f"{rows:,}",
                listed(sorted(counts, key=lambda one: (-counts[one], one))),
            )
        lacking.update(counts)
    return known, lacking


def listed(characters: Iterable[str]) -> str:
    """A mark or an invisible character cannot be read by itself."""
    names = [f"U+{ord(one):04X}" if unicodedata.category(one)[0] in "CM" else repr(one) for one in characters]
    return some(names, _SHOWN)
