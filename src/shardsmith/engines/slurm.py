"""Runs the parts as a job array of Slurm, through submitit."""

import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError, environment_variables

from ..building.parts import Part
from ..building.settings import BuildSettings
from ..building.workspace import SLURM_FOLDER
from ..errors import ShardsmithError, UsageError, with_notes
from ..formats.receipts import STATE_FOLDER
from ..storage.files import delete_folder, remove_if_empty
from ..storage.paths import is_url
from .cluster import CONTINUE

_USUAL_PARTS, _USUAL_CORES, _USUAL_MINUTES = 64, 8, 120
_MAX_REQUEUES = 10
_POLL_SECONDS, _SECONDS_BETWEEN_QUERIES = 0.25, 10
# submitit writes a job's arguments to disk, and these may be secrets. Slurm passes the environment on.
_STORAGE_OPTIONS = "SHARDSMITH_STORAGE_OPTIONS"


def check() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise ShardsmithError(
            "--engine slurm needs sbatch, srun and squeue. Run it on a node of the cluster."
        )


def default_parts(shards: int) -> int:
    return _USUAL_PARTS


class _Job(submitit.helpers.Checkpointable):
    """submitit requeues one of these when it is preempted or out of time. Its finished shards are kept."""

    def __call__(self, part: Part) -> str | None:
        try:
            replace(part, storage_options=json.loads(os.environ[_STORAGE_OPTIONS]))()
        except ShardsmithError as error:
            return with_notes(error)
        return None


def run(parts: Sequence[Part], settings: BuildSettings, uses_gpu: bool) -> Generator[None, None, None]:
    logs = (
        Path("shardsmith-slurm").absolute()
        if is_url(parts[0].out)
        else Path(parts[0].out, STATE_FOLDER, SLURM_FOLDER)
    )
    jobs = _submit(parts, settings, uses_gpu, folder := logs / uuid.uuid4().hex[:8])
    running, array = dict(zip(jobs, parts, strict=True)), jobs[0].job_id.partition("_")[0]
    try:
        queried, absences = time.monotonic(), 0
        while running:
            time.sleep(_POLL_SECONDS)
            for job in [job for job in running if job.paths.result_pickle.exists()]:
                _check_result(job, running.pop(job))
            if time.monotonic() - queried > _SECONDS_BETWEEN_QUERIES:
                # A job that Slurm ends leaves no result. The second look is for slow disks.
                queried, absences = time.monotonic(), 0 if _is_queued(array) else absences + 1
                if running and absences > 1:
                    job, part = next(iter(running.items()))
                    raise ShardsmithError(
                        f"Slurm ended part {part} early. See {job.paths.stderr}, and raise --slurm-memory if "
                        f"it ran out. {CONTINUE}"
                    )
            yield
    finally:
        if running:
            subprocess.run(["scancel", array], capture_output=True)
    delete_folder(logs if not is_url(parts[0].out) else folder)
    remove_if_empty(logs)


def _submit(parts: Sequence[Part], settings: BuildSettings, uses_gpu: bool, folder: Path) -> list[Any]:
    # The path goes into the job's script, and into the pattern by which Slurm names its logs.
    if not str(folder).isprintable() or "%" in str(folder):
        raise UsageError(f"Slurm cannot keep logs in {str(folder)!r}. Use a path without % and line breaks.")
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_REQUEUES)
    cores, minutes = settings.num_proc or _USUAL_CORES, settings.slurm_time or _USUAL_MINUTES
    executor.update_parameters(
        job_name="shardsmith",
        partition=settings.slurm_partition,
        time=minutes,
        cpus_per_task=cores,
        gpus_per_node=1 if uses_gpu else None,
        array_parallelism=len(parts),
        # Slurm may send the warning a minute early, and a job must have time to start before that.
        signal_delay_s=90 if minutes > 5 else 1,
        additional_parameters={
            "requeue": True,
            **({"mem": f"{-(-settings.slurm_memory // 2**20)}M"} if settings.slurm_memory else {}),
            **dict(settings.slurm_option),
        },
    )
    bare = [replace(part, workers=cores, storage_options=None) for part in parts]
    try:
        with environment_variables(**{_STORAGE_OPTIONS: json.dumps(settings.storage_options)}):
            return list(executor.map_array(_Job(), bare))
    except FailedJobError as error:
        raise ShardsmithError(f"Slurm refused the job: {' '.join(str(error).split())}") from None


def _check_result(job: Any, part: Part) -> None:
    try:
        message = job.result()
    except UncompletedJobError as error:
        cause = next((line for line in str(error).splitlines()[::-1] if "Error" in line), "").rstrip(".")
        message = f"Part {part} failed ({cause}). See {job.paths.stderr}. {CONTINUE}"
    if message:
        raise ShardsmithError(message)


def _is_queued(array: str) -> bool:
    """submitit asks sacct, which a cluster without accounting lacks. A busy controller counts as a yes."""
    asked = subprocess.run(["squeue", "--noheader", "--jobs", array], capture_output=True, text=True)
    return bool(asked.stdout.strip()) or (asked.returncode != 0 and "Invalid job id" not in asked.stderr)
