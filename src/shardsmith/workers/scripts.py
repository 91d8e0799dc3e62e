"""Imports a user's script under a name that any process can import again.

The name holds the script's path and a digest of its code: `shardsmith.plugin.script_PATH_DIGEST.STEM`. So a
spawned worker finds it while unpickling, relative imports work, and an edited script is a new module.
"""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_loader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..errors import ShardsmithError

_PACKAGE = "shardsmith.plugin.script_"
_NAME = re.compile(re.escape(_PACKAGE) + r"([0-9a-f]+)_[0-9a-f]+(?:\.(.+))?")
_BUILDER_BASES = {"ArrowBasedBuilder", "Builder", "DatasetBuilder", "GeneratorBasedBuilder"}

_provided: dict[str, tuple[str, bytes]] = {}


def locate(path: str, *, only_builders: bool = False) -> Path | None:
    """The local script that `path` names: itself, `path.py`, or the folder's script of the same name."""
    full = os.path.abspath(os.path.expanduser(path))
    script = (stem := full.removesuffix(".py")) + ".py"
    # A script that has grown into a folder is still found as NAME.py.
    if os.path.isdir(full) or not os.path.isfile(script):
        script = os.path.join(stem, os.path.basename(script))
    if not os.path.isfile(script):
        return None
    # `load_dataset("mnist")` beside a training script called mnist.py means the Hub's, and must not run it.
    is_guess = script == full + ".py"
    return None if only_builders and is_guess and not _defines_builder(Path(script)) else Path(script)


def load(script: Path) -> ModuleType:
    return import_module(f"{_PACKAGE}{os.fsencode(script).hex()}_{digest(script)}.{_module_name(script)}")


def digest(script: Path) -> str:
    """Changes with the script, or with a module that it imports relatively."""
    files = [script]
    for file in files:
        files += [sibling for sibling in dict.fromkeys(_siblings(file)) if sibling not in files]
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest()[:16]


def literals(script: Path) -> Iterator[str]:
    for node in _nodes(script):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def loaded_sources() -> dict[str, tuple[str, bytes]]:
    """The path and code of each script module in this process, for a machine that lacks the files."""
    sources = {}
    for name, module in list(sys.modules.items()):
        if _NAME.fullmatch(name) and (file := getattr(module, "__file__", None)) and os.path.isfile(file):
            sources[name] = file, Path(file).read_bytes()
    return sources


def provide(sources: dict[str, tuple[str, bytes]]) -> None:
    """Let this process import the modules of another's `loaded_sources`."""
    _provided.update(sources)


def is_ours(module: str) -> bool:
    """Whether the module of that name is Shardsmith's own, and not a user's."""
    return module.startswith("shardsmith.") and not module.startswith(_PACKAGE)


def install_importer(after_import: Callable[[ModuleType], None]) -> None:
    _Importer.after_import = staticmethod(after_import)
    sys.meta_path.insert(0, _Importer)


def _nodes(script: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(script.read_bytes(), str(script)))
    except (SyntaxError, ValueError) as error:
        raise ShardsmithError(f"{script} is not valid Python: {error}") from None


def _defines_builder(script: Path) -> bool:
    try:
        nodes = list(_nodes(script))
    except ShardsmithError:
        return False
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    built_in = {
        name.name for node in imports if "shardsmith.builders" in str(node.module) for name in node.names
    }
    bases = [ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    return any(base in built_in or base.rpartition(".")[2] in _BUILDER_BASES for base in bases)


def _siblings(file: Path) -> Iterator[Path]:
    for node in _nodes(file):
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            package = file.parent.joinpath(*(node.module or "").split("."))
            for base in [package, *(package / name.name for name in node.names)]:
                yield from filter(Path.is_file, [Path(f"{base}.py"), base / "__init__.py"])


def _module_name(script: Path) -> str:
    return script.stem.replace(".", "_")


class _Importer(SourceFileLoader):
    """The class is a finder for `sys.meta_path`, and an instance loads one module."""

    after_import: Callable[[ModuleType], None]

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not (found := _NAME.fullmatch(name)):
            return None
        script, member = Path(os.fsdecode(bytes.fromhex(found[1]))), found[2]
        if member is None:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(script.parent)]
            return package
        base = script.parent.joinpath(*member.split("."))
        files = [script] if member == _module_name(script) else [base / "__init__.py", Path(f"{base}.py")]
        file = _provided[name][0] if name in _provided else next(filter(Path.is_file, files), None)
        return spec_from_loader(name, cls(name, str(file))) if file else None

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self.after_import(module)

    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode misses an edit that keeps the size within the same second.
        source = _provided[fullname][1] if fullname in _provided else self.get_data(self.path)
        return self.source_to_code(source, self.path)
