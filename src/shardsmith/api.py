"""`shardsmith.build`: finds the builder, runs the stages on an engine, and pushes the result."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .builder import Builder
from .building.detection import detect_builder
from .building.dry_run import dry_run
from .building.job import Job, existing_source, is_hub_name
from .building.parts import publish_parts
from .building.publish import current_card
from .building.recipes import recipe_of, with_recipe
from .building.registry import find, working
from .building.run import finish, list_and_plan, tally_of
from .building.settings import BuildSettings
from .building.shards import Tools
from .building.stored_plan import StoredPlan
from .building.workspace import Workspace, check_writable, open_workspace
from .corpus.folders import hiding_output
from .corpus.trace import Trace, tracing
from .dataset.opening import summary_of
from .dataset.recipe import Recipe
from .engines.cluster import Engine, build_on_cluster, cluster_engine
from .engines.local import build_locally
from .errors import UsageError, explaining_os_errors
from .formats import format_named
from .formats.base import Format
from .limits import using_limits
from .storage.paths import location, using_storage_options
from .workers.stderr import forgiving_stderr


def build(source: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Build the corpus at `source` into the folder `out`, reusing what an earlier run finished there.

    The options are those of `shardsmith build`, as keywords. Returns what `shardsmith build --json` prints.
    """
    with _building(out, BuildSettings.storage_options.convert(options.get("storage_options"))):
        options = with_recipe(options, source, Builder, lambda: find_corpus(source)[1])
    settings = BuildSettings.of(options)
    settings.check_together()
    engine = None if settings.engine == "local" else cluster_engine(settings.engine)
    if str(out).startswith(("hf://", "http://", "https://")):
        raise UsageError(
            f"{out} can only be read. Build into a folder, and upload it with --push-to-hub REPO."
        )
    with (
        _building(out, settings.storage_options),
        hiding_output(location(source), folder := location(out)),
        tracing(Trace()),
    ):
        with using_limits(settings.limits()):
            name, builder_class, corpus = find_corpus(source, settings.builder)
        assemble = partial(Job.assemble, name, builder_class.without_cache(), corpus, settings, options)
        if settings.dry_run:
            return dry_run(assemble(), settings)
        format_class, destination = format_named(settings.format), None
        with open_workspace(
            folder, format_class.own_prefix, beside_other_files=settings.overwrite
        ) as workspace:
            job = assemble()
            shard_format = format_class(job.chain.features, job.recipe)
            # After the options are checked, so that a mistyped one creates no repo; and before a long build.
            if settings.push_to_hub:
                # The Hub's client is slow to import.
                from .hub.upload import Destination

                destination = Destination(
                    settings.push_to_hub, settings.private, settings.revision, settings.config_name
                )
                destination.check_before_build(shard_format, current_card(workspace))
            is_named = bool(settings.builder) or is_hub_name(source)
            recipe = recipe_of(job, options, names_builder=is_named or corpus == location(source))
            summary = _run(job, recipe, shard_format, settings, workspace, engine)
        return {**summary, "push": destination.push(folder)} if destination else summary


def _run(
    job: Job,
    recipe: Recipe,
    shard_format: Format,
    settings: BuildSettings,
    workspace: Workspace,
    engine: Engine | None,
) -> dict[str, Any]:
    plan, reused = list_and_plan(job, shard_format, settings, workspace)
    plan = replace(plan, local_recipe=recipe)
    tools = Tools(job.chain, shard_format, workspace.staging, settings.sample_timeout)
    tally = tally_of(plan, reused, workspace)
    if settings.plan_only:
        StoredPlan.store(workspace, plan, job, tools, settings.parts)
        shards = {"shards_to_build": len(plan.to_build), "shards_reused": len(reused)}
        return {"plan_only": True, "listed": plan.listed, **plan.account, **shards}
    if plan.to_build and engine:
        parts = min(settings.parts or engine.default_parts(len(plan.to_build)), len(plan.to_build))
        StoredPlan.store(workspace, plan, job, tools, parts)
        build_on_cluster(engine, plan, parts, workspace, settings, tally, uses_gpu=job.chain.uses_gpu)
    elif plan.to_build:
        build_locally(plan, tools, settings, tally, workspace.scratch)
    return finish(plan, tally, workspace)


def publish(out: str, storage_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`shardsmith publish`: make the parts of the plan in `out` the dataset, if all are built."""
    with _building(out, storage_options):
        check_writable(folder := location(out))
        if stored := StoredPlan.find(folder):
            with open_workspace(folder, format_named(stored.plan.format).own_prefix) as workspace:
                # It may have changed before the lock was ours.
                if stored := StoredPlan.find(folder):
                    return publish_parts(stored, workspace)
        summary = summary_of(folder)
        shards = sum(split["shards"] for split in summary["splits"].values())
        return {**summary, "shards_built": 0, "shards_reused": shards}


@contextmanager
def _building(out: object, storage_options: Mapping[str, Any] | None) -> Iterator[None]:
    remedy = "Fix that, and run the same command again to continue."
    with (
        forgiving_stderr(),
        explaining_os_errors(f"The build of {out} stopped", remedy),
        using_storage_options(storage_options),
    ):
        yield


def find_corpus(source: Any, wanted: Any = None) -> tuple[str, type[Builder], Path]:
    """The builder that is `wanted`, or else the one that fits best, and the source as it takes it."""
    if not wanted and is_hub_name(source):
        wanted = next(
            (name for name, builder in working("builders").items() if builder.takes_hub_names), None
        )
    if not wanted:
        _, name, corpus = detect_builder(existing_source(source))
        return name, working("builders")[name], corpus
    name, builder = find("builder", wanted, Builder)  # type: ignore[type-abstract]
    return name, builder, existing_source(source, hub_names=builder.takes_hub_names)
