"""Has the workers examine all listings, and gathers what they find in files."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...workers.progress import Bar
from ..listing import Listing
from ..spool import RESPOOLED
from .contents import FILE, ROW, Contents
from .crew import Crew
from .examining import GROUPING, Examiner
from .neighbours import LIKENESS

_TYPES = {"grouping": GROUPING, "rows": ROW, "files": FILE, "likenesses": LIKENESS}


class Survey:
    def __init__(self, listings: Sequence[Listing], examiner: Examiner, crew: Crew, folder: Path) -> None:
        self._examiner, self.crew, self.folder = examiner, crew, folder
        title, total = "Measuring" if examiner.opens_media else "Selecting", sum(map(len, listings))
        with ExitStack() as stack:
            self._bar = stack.enter_context(Bar(desc=title, total=total, delay=2, leave=False))
            self._files = {name: stack.enter_context(open(self._path(name), "wb")) for name in _TYPES}
            self._done = 0
            self.listings = [self._examined(listing) for listing in listings]
            """With the rows that were changed or left out."""

    def grouping(self) -> np.ndarray:
        return self._mapped("grouping")

    def contents(self) -> Contents:
        return Contents(*map(self._mapped, Contents._fields))

    def _path(self, name: str) -> Path:
        return self.folder / f"surveyed-{name}"

    def _mapped(self, name: str) -> np.ndarray:
        path, kind = self._path(name), _TYPES[name]
        return np.asarray(np.memmap(path, kind, "r")) if path.stat().st_size else np.empty(0, kind)

    def _examined(self, listing: Listing) -> Listing:
        spools = {spool: number for number, spool in enumerate(listing.spools)}
        examine = partial(self._examiner.examine, self.folder)
        with open(path := f"{listing.table}-examined", "wb") as table:
            for one in self.crew.map(examine, listing, self._examiner.opens_media):
                numbers = one.entries["spool"]
                numbers[numbers == RESPOOLED] = spools.setdefault(str(one.spool), len(spools))
                table.write(one.entries.tobytes())
                self._files["grouping"].write(one.grouping.tobytes())
                if one.contents:
                    one.contents.files["row"] += self._done
                    for name, values in one.contents._asdict().items():
                        self._files[name].write(values.tobytes())
                self._done += len(one.entries)
                self._bar.update(len(one.entries))
        return replace(listing, table=path, spools=tuple(spools), rows=range(len(listing)))
