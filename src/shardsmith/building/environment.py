"""The code and libraries that a plan was made with. A machine with others would write other bytes."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from ..errors import ShardsmithError, some
from ..storage.files import digest, sha256_of
from .code import users_file
from .job import Job


@dataclass(frozen=True)
class Environment:
    versions: dict[str, str]
    own_code: str
    scripts: dict[str, str]
    """The hash of each by its path. The plan holds a copy, for a machine that lacks the file."""
    modules: dict[str, str]
    """The hash of each other module of the user's, by its name."""
    import_paths: list[str]
    """Where those are."""

    @classmethod
    def of(cls, job: Job) -> "Environment":
        if edited := [file for code in job.code for file in code.edited_since_import()]:
            raise ShardsmithError(
                f"{edited[0]} was edited after it was imported, so other machines would run other code. "
                "Restart Python."
            )
        modules = {name: file for code in job.code for name, file in code.modules.items()}
        roots = (file.parents[name.count(".") + (file.stem == "__init__")] for name, file in modules.items())
        sources = {str(path): source for code in job.code for path, source in code.scripts.items()}
        return cls(
            {name: _version(name) for name in ("Python", "datasets", *job.recipe["versions"])},
            _own_code(),
            {path: hashlib.sha256(source).hexdigest() for path, source in sources.items()},
            {name: sha256_of(file) for name, file in modules.items()},
            sorted(set(map(str, roots))),
        )

    def enter(self) -> None:
        """Make the user's modules importable here, or refuse if anything differs."""
        sys.path += [path for path in self.import_paths if path not in sys.path]
        if differences := list(self._differences()):
            raise ShardsmithError(
                f"This machine differs from the one that made the plan: {some(differences)}. "
                "Make them the same, or make the plan again."
            )

    def _differences(self) -> Iterator[str]:
        for name, planned in self.versions.items():
            if (found := _version(name)) != planned:
                yield f"{name} is {found} here and {planned} there"
        if _own_code() != self.own_code:
            yield "Shardsmith's code is not the same"
        for path, planned in self.scripts.items():
            with suppress(OSError):
                if sha256_of(Path(path)) != planned:
                    yield f"{path} was edited"
        for name, planned in self.modules.items():
            if (file := users_file(name)) and sha256_of(file) != planned:
                yield f"{file} was edited"


def _version(name: str) -> str:
    if name == "Python":
        return "{}.{}".format(*sys.version_info)
    try:
        return version(name)
    except PackageNotFoundError:
        return "missing"


@cache
def _own_code() -> str:
    """In a checkout, builders and processors lie outside the package's folder."""
    specs = map(find_spec, ("shardsmith.builders", "shardsmith.processors"))
    folders = [
        Path(__file__).parents[1],
        *(Path(spec.origin).parent for spec in specs if spec and spec.origin),
    ]
    commands = folders[0] / "scripts"
    files = {file for folder in folders for file in folder.rglob("*.py") if not file.is_relative_to(commands)}
    return digest(sorted(map(sha256_of, files)))
