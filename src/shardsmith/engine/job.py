"""A job: a builder and a processor with their options checked, whichever way the user started it."""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets import Features, Value
from datasets.fingerprint import Hasher

from .. import __version__
from ..errors import ShardsmithError, UsageError
from ..limits import using_limits
from ..locations import location
from ..options import assign, declared, describe, flag
from ..plugin import scripts
from ..processor import Processor
from ..registry import detect_builder, explain_unknown_option, find_builder, find_processor, working
from ..remote_files import forget_listings
from .samples import Pipeline
from .settings import BUILDERS_CHOICE, RowSettings

if TYPE_CHECKING:
    from ..builder import Builder

_ANNOTATION_FILE = re.compile(r"\.(csv|tsv|jsonl?|parquet|tar|gz)\Z")


@dataclass(frozen=True)
class Job:
    builder: Builder
    settings: RowSettings
    seed: int | None
    pipeline: Pipeline
    recipe: dict[str, Any]
    """How the rows are made, fit to publish."""
    fingerprint: str
    """Changes with anything but the records that could change a sample."""

    @classmethod
    def assemble(
        cls, name: str, builder: Builder, source: Path, settings: RowSettings, options: Mapping[str, Any]
    ) -> Job:
        """`settings` holds its share of `options` already."""
        builder.source = source
        builder.limits = limits = settings.limits()
        assign(builder, options)
        with using_limits(limits):
            processor_name, processor_class = find_processor(settings.processor or builder.choose_processor())
        processor = processor_class()
        _check_names(
            options, [settings, builder, processor], f"builder {name} and processor {processor_name}"
        )
        processor.limits = limits
        for attribute, value in settings.processor_defaults().items():
            if hasattr(processor, attribute):
                setattr(processor, attribute, value)
        assign(processor, options)
        # The corpus is looked at first, so that a wrong path is reported before a model is fetched.
        with using_limits(limits):
            columns = Features(builder.columns())
        processor.builder_columns = columns
        processor.prepare()
        features = Features({"key": Value("string"), **processor.features(columns)})
        if features["key"] != Value("string") or "key" in columns:
            raise ShardsmithError(
                f"Builder {name} or processor {processor_name} declares a column called key."
            )

        shuffle = builder.default_shuffle if settings.shuffle == BUILDERS_CHOICE else settings.shuffle
        seed = shuffle if isinstance(shuffle, int) else None
        libraries = sorted({"numpy", "pyarrow", *processor.libraries})
        recipe = {
            "builder": name,
            "processor": processor_name,
            "options": {**describe(builder), **describe(processor), "shuffle": seed},
            "versions": {"shardsmith": __version__, **{library: version(library) for library in libraries}},
        }
        # What the card leaves out of a path still tells two builds apart.
        exact_options = {option: repr(getattr(processor, option)) for option in declared(processor_class)}
        code = [processor.version, _code_digest(processor_class), processor.fingerprint()]
        fingerprint = digest([recipe, exact_options, limits.values(), code, features.to_dict()])
        pipeline = Pipeline(processor, features, settings.on_error == "fail", settings.storage_options)
        return cls(builder, settings, seed, pipeline, recipe, fingerprint)


def find_corpus(source: Any, wanted: Any) -> tuple[str, type[Builder], Path]:
    """The builder that is `wanted`, or else the one that fits, and the source as it takes it."""
    if not wanted and _is_hub_name(source):
        wanted = next(
            (name for name, builder in working("builders").items() if builder.takes_hub_names), None
        )
    if wanted:
        name, builder = find_builder(wanted)
        return name, builder, existing_source(source, hub_names=builder.takes_hub_names)
    corpus = existing_source(source)
    return *detect_builder(corpus), corpus


def _is_hub_name(source: Any) -> bool:
    """A name that starts with a local folder, or ends as a list does, is a path, mistyped or not."""
    found = isinstance(source, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", source, re.ASCII)
    return bool(found and not Path(found[1]).exists() and not _ANNOTATION_FILE.search(source))


def existing_source(source: Any, *, hub_names: bool = False) -> Path:
    forget_listings()
    if hub_names and _is_hub_name(source):
        return location(f"hf://datasets/{source}")
    if not (path := location(source)).exists():
        raise ShardsmithError(f"{source} does not exist. Name the corpus's folder or annotation file.")
    return path


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _check_names(options: Mapping[str, Any], owners: list[object], parts: str) -> None:
    known = [name for owner in owners for name in declared(type(owner))]
    for name in known:
        if known.count(name) > 1:
            raise ShardsmithError(f"{flag(name)} is declared twice among the engine, {parts}. Rename one.")
    for name in options:
        if name not in known:
            raise UsageError(explain_unknown_option(name, known, parts))


def _code_digest(processor_class: type[Processor]) -> str:
    try:
        return scripts.digest(Path(inspect.getfile(processor_class)))
    except (OSError, TypeError):  # defined in a notebook or at the prompt
        return str(Hasher.hash(processor_class))
