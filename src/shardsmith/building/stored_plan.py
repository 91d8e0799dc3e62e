"""A plan as files in OUT, from which any machine can build a part.

`plan.json` comes last and is plain data, so publishing runs none of the plan's code. Beside it lie the
pickled steps and each shard's records, under names that no other plan gives to other content.
"""

import json
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..dataset.manifest import MANIFEST_PATH
from ..errors import ShardsmithError
from ..formats.receipts import STATE_FOLDER, Receipt
from ..storage.files import atomic_file
from ..storage.links import check_names
from ..storage.paths import for_each
from ..workers import scripts
from .environment import Environment
from .job import Job
from .listing import Listing
from .plan import Plan, PlannedShard
from .rejects import RejectLimit
from .retrying import EarlierShard
from .shards import Tools
from .workspace import PLAN_FOLDER, Workspace


@dataclass(frozen=True)
class StoredPlan:
    folder: Path
    plan: Plan
    environment: Environment
    tools_file: str

    @classmethod
    def store(cls, workspace: Workspace, plan: Plan, job: Job, tools: Tools, parts: int | None) -> None:
        environment, folder, scratch = Environment.of(job), workspace.state / PLAN_FOLDER, workspace.scratch
        # Storage options may be secrets, and a URL in `staging` holds them.
        bare = replace(tools.chain, storage_options=None), tools.format, tools.timeout
        try:
            pickled = scripts.dumps(bare)
        except Exception as error:  # whatever a user's object raises
            raise ShardsmithError(
                f"The steps cannot be sent to other machines ({error}). Make that in start(), not prepare()."
            ) from None
        stored = cls(folder, plan, environment, f"steps-{uuid.uuid4().hex}")

        def write_records(shard: PlannedShard) -> None:
            with atomic_file(stored.records_path(shard), scratch / uuid.uuid4().hex) as file:
                shard.records.pack(file)

        for_each(folder, write_records, plan.to_build)
        workspace.write(folder / stored.tools_file, [pickled])
        if parts:
            stored.note_parts(parts, scratch)
        workspace.write(folder / "plan.json", stored._to_json())

    @classmethod
    def find(cls, out: Path) -> "StoredPlan | None":
        """None if OUT is a published dataset with no plan waiting."""
        folder = out / STATE_FOLDER / PLAN_FOLDER
        try:
            stored = json.loads((folder / "plan.json").read_bytes())
            environment, tools_file = Environment(**stored.pop("environment")), stored.pop("tools_file")
            shards = [_shard_of(out, *fields) for fields in stored["shards"]]
            check_names(tools_file, *stored.get("processor_files", {}).keys())
            for shard in shards:
                check_names(shard.records.split, shard.fingerprint, shard.stamps)
            plan = Plan(**{**stored, "max_rejects": RejectLimit(**stored["max_rejects"]), "shards": shards})
        except (FileNotFoundError, NotADirectoryError):
            if (out / MANIFEST_PATH).is_file():
                return None
            raise ShardsmithError(
                f"{out} holds no plan. Make one with: shardsmith build SOURCE OUT --plan-only"
            ) from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ShardsmithError(
                f"The plan in {out} is damaged, or another release's ({error}). Make it again."
            ) from None
        return cls(folder, plan, environment, tools_file)

    @property
    def is_current(self) -> bool:
        """Publishing removes it, and so does a new build."""
        return all((self.folder / name).is_file() for name in ("plan.json", self.tools_file))

    def records_path(self, shard: PlannedShard) -> Path:
        return self.folder / f"{shard.fingerprint}{shard.stamps}.records"

    def shards_of(self, part: int, parts: int) -> list[PlannedShard]:
        return self.plan.to_build[part::parts]

    def note_parts(self, parts: int, scratch: Path) -> None:
        """So that publishing can name those that are missing."""
        with atomic_file(self.folder / "parts", scratch / "parts") as file:
            file.write(b"%d" % parts)

    def noted_parts(self) -> int | None:
        try:
            return int((self.folder / "parts").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _to_json(self) -> str:
        shards = [
            [
                one.records.split,
                [one.records.rows.start, one.records.rows.stop],
                one.fingerprint,
                one.stamps,
                one.is_reused,
                one.earlier and [asdict(one.earlier.receipt), one.earlier.paths],
                one.attempt,
            ]
            for one in self.plan.shards
        ]
        plan: dict[str, Any] = {**asdict(replace(self.plan, shards=[])), "shards": shards}
        return json.dumps({**plan, "environment": asdict(self.environment), "tools_file": self.tools_file})


def _shard_of(
    out: Path,
    split: str,
    rows: list[int],
    fingerprint: str,
    stamps: str,
    is_reused: bool,
    earlier: list[Any] | None = None,
    attempt: int = 1,
) -> PlannedShard:
    its_earlier = EarlierShard(str(out), Receipt.from_dict(earlier[0]), earlier[1]) if earlier else None
    listing = Listing(split, "", (), range(*rows))
    return PlannedShard(listing, fingerprint, stamps, is_reused, its_earlier, attempt)
