"""What can go wrong: with a whole build, or with one row."""

import errno
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any, Self

# C0, DEL and C1; what breaks a line or overrides the direction of text; and a name's undecodable bytes.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str, keep: str = "") -> str:
    """`text` fit for a terminal: its control characters, but for those in `keep`, as Python writes them."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def _escape_notice(record: logging.LogRecord) -> bool:
    # A message that does not fit its arguments is for the handler to report.
    with suppress(TypeError, ValueError):
        if (shown := escaped(message := record.getMessage())) != message:
            record.msg, record.args = shown, ()
    return True


logger = logging.getLogger("shardsmith")
logger.addFilter(_escape_notice)


class ShardsmithError(Exception):
    """An expected failure. Its message names the cause and the remedy, on one line."""

    def __str__(self) -> str:
        return escaped(super().__str__())


class UsageError(ShardsmithError, ValueError):
    """An option is unknown, or its value is wrong."""


class Damage(ShardsmithError):
    """A file is missing, cut or damaged."""


class StorageError(ShardsmithError, OSError):
    """The machine, a disk or a store failed, which says nothing about the file."""


class Dropped(Exception):
    """A row that is left out. `reason` is a short code to count by, and `detail` a sentence for people."""

    audio: Any = None

    def __init__(self, reason: str, detail: str = "", *, key: str = "", source: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        self.key = key
        self.source = source

    def at(self, key: str, source: str) -> Self:
        """A copy that names its row. It has no traceback, which would keep decoded media alive."""
        named = type(self)(self.reason, self.detail, key=key, source=source)
        return named if self.audio is None else named.during(self.audio)

    def during(self, audio: Any) -> Self:
        """Note the `media.segment` in which somebody may speak it, so that no window spans that."""
        self.audio = audio
        return self

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.source, self.detail or self.reason]))


class Reject(Dropped):
    """A bad row. A processor raises it; a builder yields it, with `source`, in place of a record."""


class Filtered(Dropped):
    """A valid row that one of the user's options leaves out. It is counted, and never fails a build."""


def damaged(name: object, cause: object) -> Damage:
    return Damage(f"{name} is cut or damaged ({cause}). Fetch it again.")


def needs_repair(what: object, problem: str = "missing or damaged") -> Damage:
    """For a part of a built dataset."""
    return Damage(f"{what} is {problem}. Run the build again to repair it.")


def storage_error(name: object, cause: BaseException) -> StorageError:
    number = getattr(cause, "errno", None)
    remedy = "Raise `ulimit -n`" if number == errno.EMFILE else "Check the machine and the storage"
    detail = str(cause).rstrip(".") or type(cause).__name__
    error = StorageError(f"{name} could not be read: {detail}. {remedy}, and try again.")
    error.errno = number
    return error


def is_machine_fault(error: BaseException) -> bool:
    """Decoders raise OSError for damage too, but theirs has no number."""
    if isinstance(error, StorageError | MemoryError | ImportError):
        return True
    return isinstance(error, OSError) and error.errno is not None


def past_limit(reject: Reject) -> ShardsmithError:
    """For a file that no row can do without."""
    return ShardsmithError(f"{reject.detail}. Fix the file, or raise the limit.")


def with_notes(error: BaseException) -> str:
    """Its message, and the notes that say where it came up."""
    return escaped(" ".join([str(error), *getattr(error, "__notes__", [])]))


@contextmanager
def explaining_os_errors(failure: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, StorageError) and not remedy:
            raise
        raise ShardsmithError(f"{failure}: {with_notes(error).rstrip('.')}. {remedy}".rstrip()) from error


def plural(count: int, noun: str, irregular: str = "") -> str:
    return f"{count:,} {noun if count == 1 else irregular or noun + 's'}"


def by_reason(counts: Mapping[str, int]) -> str:
    """The commonest first."""
    return ", ".join(f"{reason} {count:,}" for reason, count in Counter(counts).most_common())


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few, for a message."""
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if names[most:] else "")


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = sorted(known)
    nearest = get_close_matches(wrong, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."
