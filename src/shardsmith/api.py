"""`shardsmith.build`: finds the builder, runs the stages on an engine, and pushes the result."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from .builder import Builder
from .building.dry_run import dry_run
from .building.job import Job, existing_source, is_hub_name
from .building.registry import find, working
from .building.run import Build
from .building.settings import BuildSettings
from .building.workspace import open_workspace
from .corpus.folders import hiding_output
from .engines.local import build_locally
from .engines.spark import build_on_spark, check_spark_is_installed
from .errors import ShardsmithError, UsageError, explaining_os_errors
from .formats import format_named
from .storage.paths import location, using_storage_options

_ENGINES = {"local": build_locally, "spark": build_on_spark}
_CONTINUE = "Fix that, and run the same command again to continue."


def build(source: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Build the corpus at `source` into the folder `out`, reusing what an earlier run finished there.

    The options are those of `shardsmith build`, as keywords. Returns what `shardsmith build --json` prints.
    """
    settings = BuildSettings.of(options)
    settings.check_together()
    if settings.engine == "spark":
        check_spark_is_installed()
    if str(out).startswith(("hf://", "http://", "https://")):
        raise UsageError(
            f"{out} can only be read. Build into a folder, and upload it with --push-to-hub REPO."
        )
    with (
        explaining_os_errors(f"The build of {out} stopped", _CONTINUE),
        using_storage_options(settings.storage_options),
        hiding_output(location(source), folder := location(out)),
    ):
        name, builder_class, corpus = find_corpus(source, settings.builder)
        assemble = partial(Job.assemble, name, builder_class.without_cache(), corpus, settings, options)
        if settings.dry_run:
            return dry_run(assemble(), settings)
        format_class, destination = format_named(settings.format), None
        with open_workspace(
            folder, format_class.own_prefix, beside_other_files=settings.overwrite
        ) as workspace:
            job = assemble()
            shard_format = format_class(job.pipeline.features, job.recipe)
            # After the options are checked, so that a mistyped one creates no repo; and before a long build.
            if settings.push_to_hub:
                # The Hub's client is slow to import.
                from .hub.upload import Destination

                destination = Destination(
                    settings.push_to_hub, settings.private, settings.revision, settings.config_name
                )
                destination.check_files(shard_format)
            summary = Build(job, shard_format, settings, workspace).run(_ENGINES[settings.engine])
        return {**summary, "push": destination.push(folder)} if destination else summary


def find_corpus(source: Any, wanted: Any = None) -> tuple[str, type[Builder], Path]:
    """The builder that is `wanted`, or else the one that fits best, and the source as it takes it."""
    if not wanted and is_hub_name(source):
        wanted = next(
            (name for name, builder in working("builders").items() if builder.takes_hub_names), None
        )
    if not wanted:
        corpus = existing_source(source)
        fits = {name: builder.detect(corpus) for name, builder in working("builders").items()}
        if fits[wanted := max(fits, key=fits.__getitem__)] <= 0:
            raise ShardsmithError(
                f"No builder recognises {corpus}. Pass --builder with one of {', '.join(fits)}, "
                "or with the path of your own script."
            )
        return wanted, working("builders")[wanted], corpus
    name, builder = find("builder", wanted, Builder)  # type: ignore[type-abstract]
    return name, builder, existing_source(source, hub_names=builder.takes_hub_names)
