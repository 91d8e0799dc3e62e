"""What a job's options ask of measure and select, checked before the corpus is listed."""

from collections.abc import Collection, Sequence
from pathlib import Path

from datasets import Features

from ...corpus.splits import is_training, split_of
from ...corpus.trace import guess
from ...errors import UsageError, logger, suggest
from ...limits import Limits
from ..listing import Listing
from ..steps import Step
from .crew import Crew
from .duplicates import Comparison
from .examining import Examiner
from .gate import Gate
from .measures import cache_of
from .names import Names
from .normalizing import Normalizer
from .selection import Selection
from .settings import CurationSettings
from .survey import Survey
from .terms import parse_terms


class Curator:
    def __init__(
        self,
        settings: CurationSettings,
        columns: Features,
        steps: Sequence[Step],
        source: Path,
        limits: Limits,
    ) -> None:
        """`columns` are the builder's."""
        self._settings = settings
        self.names = names = Names(columns, list(map(_nameable, steps)))
        terms = parse_terms(settings.where, names)
        models = [model for step in steps if isinstance(model := getattr(step.processor, "model", None), str)]
        group_by = settings.group_by or ("key" if settings.holdout else None)
        self._examiner = Examiner(
            _without(columns, settings.dedup_ignore),
            terms,
            Normalizer(settings.normalize, columns, models) if settings.normalize else None,
            names.column(group_by, "--group-by") if group_by else None,
            names.column(settings.stratify, "--stratify") if settings.stratify else None,
            settings.dedup or ("exact" if settings.drop_leaks else None),
            cache_of(source, limits),
        )
        stages = sorted({name.stage for term in terms for name in term.names if name.stage >= 0})
        for name in (name for term in terms for name in term.names if name.stage >= 0):
            if steps[name.stage].rules:
                guess(f"{name.text} in --where is that of a window, whose cues or clips stay or go together.")
        if group_by == "key" and any(step.rules and not step.rules.pack for step in steps):
            guess("--holdout takes single cues, which breaks windows. --group-by recording keeps them whole.")
        self.gates = {
            stage: Gate(
                stage,
                [one for one in terms if one.stage == stage],
                [one for one in terms if one.stage > stage],
            )
            for stage in stages
        }
        """By the number of the step that each follows."""

    @property
    def opens_media(self) -> bool:
        return self._examiner.opens_media

    def _split_to_hold_out_of(self, splits: Collection[str]) -> str | None:
        if not self._settings.holdout:
            return None
        training = ["train"] if "train" in splits else list(filter(is_training, splits)) or list(splits)
        if len(training) > 1:
            raise UsageError(
                f"--holdout takes rows out of train, and this corpus has {', '.join(splits)}. "
                "Name the one to train on with --split, beside any evaluation splits."
            )
        for holdout in self._settings.holdout:
            for split in splits:
                if (split_of(split) or split.lower()) == (split_of(holdout.split) or holdout.split.lower()):
                    raise UsageError(
                        f"--holdout {holdout} would make a split {holdout.split}, and the corpus has {split} "
                        "already. Choose another name, or name the splits to keep with --split."
                    )
        if not is_training(training[0]):
            logger.warning("There is no train, so --holdout takes its rows out of %s.", training[0])
        return training[0]

    def curate(self, listings: Sequence[Listing], crew: Crew, folder: Path) -> list[Listing]:
        """`listings` are in the corpus's order. Rows that are left out keep their place, as `Dropped`."""
        held_from = self._split_to_hold_out_of([listing.split for listing in listings])
        settings, survey = self._settings, Survey(listings, self._examiner, crew, folder)
        if not (settings.holdout or self._examiner.compares):
            return survey.listings
        selection, comparison = (
            Selection(survey, settings),
            Comparison(survey.contents, settings.near_distance),
        )
        if settings.dedup:
            selection.drop_duplicates(comparison, tries_rows=self._tells_copies_apart_late)
        if held_from:
            selection.hold_out(held_from)
        if settings.drop_leaks:
            selection.drop_leaks(comparison, held_from)
        return selection.listings()

    @property
    def _tells_copies_apart_late(self) -> bool:
        """Whether a term that follows a step may leave out one copy of a row, and keep another."""
        return any(
            name.stage < 0 for gate in self.gates.values() for term in gate.terms for name in term.names
        )


def _nameable(step: Step) -> Features:
    """The recording of a window or of a video's clip is known as soon as the rows are listed."""
    is_listed = step.rules or (step.by_recording and "recording" not in step.processor.builder_columns)
    hidden = ("recording",) if is_listed else ()
    return Features({name: kind for name, kind in step.features.items() if name not in hidden})


def _without(columns: Features, ignored: Sequence[str]) -> Features:
    if unknown := [name for name in ignored if name not in columns]:
        raise UsageError(
            f"--dedup-ignore names {unknown[0]}, which is not kept. {suggest(unknown[0], columns)}"
        )
    if ignored and columns.keys() <= set(ignored):
        raise UsageError("--dedup-ignore names every column, which leaves nothing to compare.")
    return Features({name: kind for name, kind in columns.items() if name not in ignored})
