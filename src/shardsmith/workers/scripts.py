"""Imports a user's script under a name that any process can import again.

The name holds the script's path and a digest of its code: `shardsmith.plugin.script_PATH_DIGEST.STEM`. So a
spawned worker finds it while unpickling, two scripts can each have a sibling called `helpers`, and an edited
script is a new module. The code is read once, so what runs is what the digest was taken of.
"""

import ast
import builtins
import dis
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_loader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..errors import ShardsmithError

_PACKAGE = "shardsmith.plugin.script_"
_NAME = re.compile(rf"({re.escape(_PACKAGE)}([0-9a-f]+)_[0-9a-f]+)(?:\.(.+))?")
_BUILDER_BASES = {"ArrowBasedBuilder", "Builder", "DatasetBuilder", "GeneratorBasedBuilder"}

Sources = dict[Path, bytes]
_loaded: dict[str, Sources] = {}
"""By the name of the script's package."""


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
    sources = read_sources(script)
    _loaded[package := f"{_PACKAGE}{os.fsencode(script).hex()}_{digest(sources)}"] = sources
    return import_module(f"{package}.{_module_name(script)}")


def read_sources(script: Path) -> Sources:
    """The script, and the modules in its folder that it imports, directly or not."""
    sources, waiting = {}, [script]
    for file in waiting:
        if file not in sources:
            sources[file] = file.read_bytes()
            waiting += _siblings(file, sources[file], script.parent)
    return sources


def digest(sources: Sources) -> str:
    return hashlib.sha256(b"\0".join(sources.values())).hexdigest()[:16]


def loaded_sources(module: str) -> Sources:
    """Those of the script that the module of that name is a part of, if any."""
    return _loaded.get(found[1], {}) if (found := _NAME.fullmatch(module)) else {}


def dumps(value: Any) -> bytes:
    """A pickle that holds the scripts too, and what was defined at a prompt, for a process without them."""
    import cloudpickle

    return pickle.dumps((_loaded, cloudpickle.dumps(value)))


def loads(content: bytes) -> Any:
    loaded, pickled = pickle.loads(content)
    _loaded.update(loaded)
    return pickle.loads(pickled)


def literals(script: Path) -> Iterator[str]:
    for node in _nodes(script):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def is_ours(module: str) -> bool:
    """Whether the module of that name is Shardsmith's own, and not a user's."""
    return module.startswith("shardsmith.") and not module.startswith(_PACKAGE)


def install_importer(around_import: Callable[[ModuleType], AbstractContextManager[None]]) -> None:
    _Importer.around_import = staticmethod(around_import)
    sys.meta_path.insert(0, _Importer)


def compiled(source: bytes, file: Path) -> CodeType:
    """Empty if it is not valid Python, which importing it will report."""
    with suppress(SyntaxError, ValueError):
        return compile(source, file, "exec", dont_inherit=True)
    return compile("", file, "exec")


def nested(code: CodeType) -> Iterator[CodeType]:
    """It, and the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def imports(code: CodeType) -> Iterator[tuple[int, list[str]]]:
    """Each name that may be a module which `code` imports: its leading dots, and its parts."""
    for inner in (one for one in nested(code) if dis.opmap["IMPORT_NAME"] in one.co_code[::2]):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                parts = step.argval.split(".") if step.argval else []
                yield from ((level.argval, parts[: at + 1]) for at in range(len(parts)))
                yield from ((level.argval, [*parts, member]) for member in members.argval or ())


def _siblings(file: Path, source: bytes, folder: Path) -> Iterator[Path]:
    for level, parts in imports(compiled(source, file)):
        if level <= len(file.parents) and (start := file.parents[level - 1] if level else folder):
            files = _files_of(start.joinpath(*parts)) if start.is_relative_to(folder) else []
            yield from filter(Path.is_file, files)


def _files_of(module: Path) -> list[Path]:
    return [module / "__init__.py", Path(f"{module}.py")]


def _nodes(script: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):
        yield from ast.walk(ast.parse(script.read_bytes(), str(script)))


def _defines_builder(script: Path) -> bool:
    nodes = list(_nodes(script))
    imported = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    built_in = {
        name.name for node in imported if "shardsmith.builders" in str(node.module) for name in node.names
    }
    bases = [ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    return any(base in built_in or base.rpartition(".")[2] in _BUILDER_BASES for base in bases)


def _module_name(script: Path) -> str:
    return script.stem.replace(".", "_")


def _import_or_sibling(
    package: str, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """A script's `__import__`. What is installed comes first, so `whisper.py` can `import whisper`."""
    try:
        return builtins.__import__(name, globals, locals, fromlist, level)
    except ModuleNotFoundError as error:
        top = name.partition(".")[0]
        if level or error.name != top or not _Importer.find_spec(f"{package}.{top}", None):
            raise
    return builtins.__import__(name, {"__package__": package}, None, fromlist, 1)


class _Importer(SourceFileLoader):
    """The class is a finder for `sys.meta_path`, and an instance loads one module."""

    around_import: Callable[[ModuleType], AbstractContextManager[None]]

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not (found := _NAME.fullmatch(name)):
            return None
        script, member = Path(os.fsdecode(bytes.fromhex(found[2]))), found[3] or ""
        if found[1] not in _loaded:
            _loaded[found[1]] = read_sources(script)
        sources, base = _loaded[found[1]], script.parent.joinpath(*member.split("."))
        files = [script] if member == _module_name(script) else _files_of(base) if member else []
        if file := next((file for file in files if file in sources or file.is_file()), None):
            return spec_from_loader(name, cls(name, str(file)))
        if not any(file.is_relative_to(base) for file in sources):
            return None
        package = ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [str(base)]
        return package

    def exec_module(self, module: ModuleType) -> None:
        if len(loaded_sources(self.name)) > 1:
            package = ".".join(self.name.split(".")[: _PACKAGE.count(".") + 1])
            own = {"__import__": partial(_import_or_sibling, package)}
            vars(module)["__builtins__"] = vars(builtins) | own
        with self.around_import(module):
            super().exec_module(module)

    def get_code(self, fullname: str) -> CodeType:
        source = loaded_sources(fullname).get(Path(self.path))
        try:
            return self.source_to_code(self.get_data(self.path) if source is None else source, self.path)
        except (SyntaxError, ValueError) as error:
            raise ShardsmithError(f"{self.path} is not valid Python: {error}") from None
