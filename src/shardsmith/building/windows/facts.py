"""What planning the windows takes of each record, as numbers. Any worker finds it for any run of them."""

import math
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np

from ...corpus.downloading import cached_downloads
from ...errors import Dropped, Reject
from ...media.segments import Segment
from ...processor import WindowRules
from ...record import Media, Record
from ...workers.progress import Bar
from ..curation.crew import Crew, Task
from ..curation.measures import SECONDS, measuring
from ..listing import Listing
from ..spool import value_hash
from ..steps import Report
from .places import company

FACTS = np.dtype(
    [
        ("track", "<u8"),  # a hash of a segment's recording and channel; 0 for a whole file
        ("start", "<f8"),
        ("end", "<f8"),  # infinite if not known
        ("company", "<u8"),
        ("tokens", "<u4"),  # 0 for text that is of no use, unless an earlier step mends it
        ("is_kept", "?"),
        ("has_speaker", "?"),
        ("is_lost", "?"),  # a reject that does not say where it was spoken
    ]
)


def facts_of(listing: Listing, crew: Crew, rules: WindowRules | None, cache: Path) -> np.ndarray:
    """Without `rules`, only where each record lies in its recording."""
    opens_media, found = bool(rules and rules.pack), []
    with Bar(desc="Planning windows", total=len(listing), delay=2, leave=False) as bar:
        for facts in crew.map(partial(_of_run, rules, cache), listing, opens_media):
            found.append(facts)
            bar.update(len(facts))
    return np.concatenate(found)


def _of_run(rules: WindowRules | None, cache: Path, task: Task, report: Report) -> np.ndarray:
    facts = []
    with measuring(cache) if rules and rules.pack else nullcontext() as measurer:
        rows = list(task.records)
        with_files = list(cached_downloads(rows, task.downloads)) if measurer and task.downloads else rows
        for at, row in enumerate(rows):
            audio = _audio_of(row)
            track, start, end = 0, 0.0, math.inf
            if isinstance(audio, Segment):
                track = value_hash([audio.recording.path, audio.recording.name, audio.channel]) or 1
                start, end = audio.start, audio.end or math.inf
            if not rules or not isinstance(row, Record):
                facts.append((track, start, end, 0, 0, False, False, isinstance(row, Reject) and not track))
                continue
            tokens = 0
            with suppress(Dropped):
                # A clip that stays alone is counted by the step.
                tokens = rules.count_tokens(row.fields) if track or rules.pack else 0
            # A bad clip is left to the step, which says what is wrong with it.
            clip = None if at in task.fatal else _audio_of(with_files[at])
            if measurer and isinstance(clip, Media) and end == math.inf:
                report(at, 1)
                with suppress(Dropped):
                    track, start, end = 0, 0, measurer.of(clip, SECONDS)
                report(0, 0)
            its_company = value_hash(company(row, row.fields, rules))
            facts.append((track, start, end, its_company, tokens, True, bool(row.speaker), False))
    return np.array(facts, FACTS)


def _audio_of(row: Record | Dropped) -> object:
    return row.fields.get("audio") if isinstance(row, Record) else row.audio
