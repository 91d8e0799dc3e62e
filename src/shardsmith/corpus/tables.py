"""CSV, TSV and Excel files as corpora ship them and as people save them again.

Corpus releases write quotes bare, and spreadsheets escape them. A stock CSV reader takes an unbalanced bare
quote for the start of a field and swallows the rows after it. Here a line that has the right number of fields
is always a row of its own.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path

from ..errors import Reject, ShardsmithError, some
from ..limits import current_limits
from .parts import Parts
from .spans import cut
from .text import WHOLE, Span, first_lines, is_blank, read_lines_or_none
from .trace import ColumnWatch, guess
from .workbooks import LINE_BREAK, first_sheet, is_workbook

_SEPARATORS = "\t,;|"
_LINES_TO_SNIFF = 200
_MAX_LINES_IN_A_ROW = 50
_QUOTED = re.compile(r' *"((?:[^"]|"")*+)" *')
_SEPARATOR_HINT = re.compile(r'"?sep=."?', re.IGNORECASE)
# By role, the likeliest first, without underscores.
COLUMN_NAMES = {
    "audio": "audiofilepath audiopath audiofile audiofilename audio wavfilename wavpath wavfile wav "
    "filename filepath path file clip recording",
    "text": "text sentence transcription transcript rawtext normalizedtext normalizedtranscription tgttext "
    "wrd caption",
    "id": "id uttid utteranceid uid key",
    "speaker": "speaker speakerid spkid spk speakername clientid",
    "language": "language locale lang sourcelang",
    "split": "split",
}
_TIMES = {
    "start": ("onset", "offset", "start", "begin", "tstart", "tmin", "xmin", "segstart", "segmentstart"),
    "end": ("end", "stop", "finish", "tend", "tmax", "xmax", "segend", "segmentend"),
    "duration": ("duration",),
}
_UNITS = ("", "s", "sec", "secs", "seconds", "ms", "msec", "milliseconds", "ssmsec", "hhmmssms")
COLUMN_NAMES |= {
    role: " ".join(map("".join, product(names, ("", "time"), _UNITS))) for role, names in _TIMES.items()
}
COLUMN_NAMES["channel"] = "channel chan"


@dataclass(frozen=True, slots=True)
class Row:
    cells: dict[str, str]
    source: str

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    def get(self, column: str) -> str:
        """The cell's text, which is empty if the table has no such column."""
        return self.cells.get(column, "")


class Table:
    """Iterates as a `Row` for each row, or a `Reject` for one that cannot be parsed.

    Cells are text, stripped of the space around them. Column names are in `lower_snake_case`.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        required: Sequence[str],
        aliases: Mapping[str, str] | None = None,
        encoding: str | None = None,
        header: str | None = None,
    ) -> None:
        """`header`, such as `1|2|3`, stands in for the line that a file lacks."""
        self._path, self._name, self._encoding, self._aliases = path, name, encoding, aliases or {}
        self._sheet = first_sheet(path, name) if is_workbook(path) else None
        head = [(0, header)] if header else []
        head += first_lines(path, name, encoding, _LINES_TO_SNIFF)
        self._header_line, self._separator, self._header = self._find_header(head, required)
        self.columns = [column for column in self._header if column]
        if repeated := [column for column, count in Counter(self.columns).items() if count > 1]:
            raise ShardsmithError(f"{name} has two columns called {repeated[0]}. Rename one.")

        lines = [
            line
            for number, line in head
            if number >= self._header_line and not is_blank(line, self._separator)
        ]
        # With tabs and pipes, quotes around a whole field are usually part of the sentence.
        self._quotes_delimit = (
            self._separator in ",;"
            or any(line.startswith('"') for line in lines[:1])
            or (self._separator == "\t" and _is_quoted_as_by_excel(lines[1:]))
        )
        self._widths = self._usual_widths(lines[1:], required)
        first = self._header[:1]
        spellings = [*first, *(alias for alias, column in self._aliases.items() if column in first)]
        self._header_word = re.compile("|".join(re.escape(name.partition("_")[0]) for name in spellings))

    def _usual_widths(self, lines: list[str], required: Sequence[str]) -> set[int]:
        """How many cells a row may have. One that alone differs from the header has its columns shifted."""
        named = max((at + 1 for at, column in enumerate(self._header) if column), default=0)
        widths = {named, len(self._header)}
        counts = [len(split_quoted(line, self._separator) or line.split(self._separator)) for line in lines]
        half = max(1, len(counts) / 2)
        # A spreadsheet pads all rows to its widest.
        widths |= {count for count in counts if count > named and counts.count(count) > half}
        # An editor that trims trailing space drops the empty last cells. A row that ends with its required
        # cells may have been cut in the middle of one, so it takes one more to be believed.
        if sum(count < named for count in counts) > half and not any(
            line.endswith(self._separator) for line in lines
        ):
            widths |= set(range(max(map(self._header.index, required), default=0) + 2, named))
        return widths

    def __iter__(self) -> Iterator[Row | Reject]:
        return self._rows(WHOLE)

    def parts(self) -> Parts[Row | Reject]:
        """The same rows, in parts if the file is large."""
        # No row goes on into a line that is a row by itself, and such a line goes on into no other.
        spans = cut(self._path, self._name, self._encoding, lambda _, last: self._is_whole_row(last))
        return Parts(partial(self._rows, span) for span in spans)

    def _rows(self, span: Span) -> Iterator[Row | Reject]:
        lines = read_lines_or_none(self._path, self._name, self._encoding, span)
        ahead: deque[tuple[int, str | None]] = deque()
        watched = ColumnWatch(self._name)
        if (sheet := self._sheet) and sheet.others:
            guess(f"{self._name}: only the sheet {sheet.name} is read, not {some(sheet.others)}.")
        while numbered := ahead.popleft() if ahead else next(lines, None):
            number, line = numbered
            if number >= span.stop:
                return
            if number <= self._header_line:
                continue
            source = f"{self._name} line {number}"
            if line is None:
                yield current_limits().exceeded("max_record_bytes", "the row", source=source)
                continue
            if is_blank(line, self._separator) or (number == 1 and _SEPARATOR_HINT.fullmatch(line)):
                continue
            cells = self._split(line)
            if '"' in line and line.count('"') % 2 and not (self._fits(cells) and not self._quotes_delimit):
                ahead.extend(islice(lines, _MAX_LINES_IN_A_ROW - len(ahead)))
                cells = self._continue_row(line, ahead) or cells
            if (lacking := len(self._header) - len(cells)) and not self._fits(cells):
                detail = f"the row has {len(cells)} fields, and the header {len(self._header)}"
                yield Reject("malformed_row", detail, source=source)
            elif not (self._header_line and self._is_header(cells)):
                cells = [cell.replace(LINE_BREAK, "\n") for cell in cells] if sheet else cells
                named = dict(zip(self._header, map(str.strip, cells + [""] * lacking), strict=False))
                named.pop("", None)
                yield Row(watched(named), source)

    def _find_header(
        self, head: list[tuple[int, str]], required: Sequence[str]
    ) -> tuple[int, str, list[str]]:
        for number, line in head:
            for separator in _SEPARATORS:
                header = [self._column_name(cell) for cell in line.split(separator)]
                if set(required) <= set(header):
                    if cells := split_quoted(line, separator):
                        header = list(map(self._column_name, cells))
                    return number, separator, header
        if any(line.strip() for _, line in head):
            raise ShardsmithError(
                f"{self._name} has no header that names the columns {' and '.join(required)}. "
                "Add one, with tabs, commas, semicolons or pipes between the names."
            )
        return len(head), "\t", []

    def _column_name(self, cell: str) -> str:
        name = column_name(cell)
        return self._aliases.get(name, name)

    def _is_header(self, cells: list[str]) -> bool:
        """Files joined with `cat` repeat their header."""
        # Rules out nearly every row, far sooner than naming its first cell would.
        if not self._header_word.search(cells[0].lower()):
            return False
        return all(self._column_name(cell) == name for cell, name in zip(cells, self._header, strict=False))

    def _is_whole_row(self, line: str) -> bool:
        return len(self._split(line)) >= len(self._header) and line.count('"') % 2 == 0

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) in self._widths and not "".join(cells[len(self._header) :]).strip()

    def _split(self, line: str) -> list[str]:
        bare = line.split(self._separator)
        if '"' not in line:
            return bare
        quoted = split_quoted(line, self._separator)
        if (
            quoted
            and (self._quotes_delimit or len(bare) not in (len(quoted), len(self._header)))
            and self._fits(quoted)
        ):
            return quoted
        return [self._unescape(cell) for cell in bare]

    def _unescape(self, cell: str) -> str:
        quoted = _QUOTED.fullmatch(cell)
        return (
            quoted[1].replace('""', '"') if quoted and (self._quotes_delimit or '""' in quoted[1]) else cell
        )

    def _continue_row(self, line: str, ahead: deque[tuple[int, str | None]]) -> list[str] | None:
        """The cells of a row with line breaks inside quotes, whose further lines are taken from `ahead`."""
        for count, (_, following) in enumerate(ahead, 1):
            if following is None or self._is_whole_row(following):
                return None
            line += "\n" + following
            if line.count('"') % 2 == 0:
                cells = split_quoted(line, self._separator)
                if not cells or not self._fits(cells):
                    return None
                for _ in range(count):
                    ahead.popleft()
                return cells
        return None


def column_name(cell: str) -> str:
    """A header's cell in `lower_snake_case`."""
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'#").strip().lower())


def _is_quoted_as_by_excel(lines: list[str]) -> bool:
    """Even between tabs, Excel wraps each cell that holds a comma or a quote, and no other."""
    cells = [cell for line in lines for cell in line.split("\t") if "," in cell or '"' in cell]
    inner = [quoted[1] for cell in cells if (quoted := _QUOTED.fullmatch(cell))]
    return len(inner) == len(cells) > 1 and all("," in text or '"' in text for text in inner)


def split_quoted(text: str, separator: str) -> list[str] | None:
    """The cells by CSV's rules, or None if a cell opens a quote and does not end by closing it."""
    cells, start = [], 0
    while True:
        if quoted := _QUOTED.match(text, start):
            cell, end = quoted[1].replace('""', '"'), quoted.end()
            if text[end : end + 1] not in ("", separator):
                return None
        else:
            found = text.find(separator, start)
            end = found if found >= 0 else len(text)
            cell = text[start:end]
            if cell.lstrip().startswith('"') or "\n" in cell:
                return None
        cells.append(cell)
        if end == len(text):
            return cells
        start = end + 1


def columns_for(role: str, columns: Sequence[str], names: Mapping[str, str] = COLUMN_NAMES) -> list[str]:
    """Those of `columns` that have one of the usual `names` for a role, the likeliest first."""
    plain = [re.sub(r"[\W_]", "", column.lower()) for column in columns]
    return [columns[at] for name in names[role].split() for at, its in enumerate(plain) if its == name]


def say_columns(name: str, guessed: Mapping[str, str]) -> None:
    """Tell the user which columns were taken for the roles that have a flag such as `--text-column`."""
    if guessed:
        columns = ", ".join(f"{role} from {column}" for role, column in guessed.items())
        guess(f"{name}: {columns}. To pick others: {', '.join(f'--{role}-column' for role in guessed)}.")
