"""A digest of the code that a class runs, for its fingerprint.

A file's text is no proof of what runs: it may have been edited since it was imported, and a class from a
prompt has none. So only scripts, which Shardsmith loads itself, and installed packages go by their text. The
rest of a user's code is followed in memory, through the functions, classes and values that it names.
"""

import ast
import copyreg
import dis
import hashlib
import inspect
import marshal
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import psutil

from .. import media
from ..storage.files import changed_at, digest, sha256_of
from ..workers import scripts

_SCALARS = (type(None), bool, int, float, complex, str)
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class Code:
    def __init__(self, owner: type) -> None:
        self.scripts: scripts.Sources = {}
        """The scripts that it reaches, as they were loaded."""
        self.modules: dict[str, Path] = {}
        """The user's other modules that it reaches, and their files."""
        self._functions: list[FunctionType] = []
        # Each value is kept, so that no other takes its id.
        self._digests: dict[int, tuple[Any, str]] = {}
        installed = [_installed_digest(base.__module__) for base in owner.__mro__]
        try:
            self.digest = self._of([installed, owner])
        except RecursionError:
            # What cannot be compared counts as changed.
            self.digest = uuid.uuid4().hex

    def edited_since_import(self) -> Iterator[Path]:
        """The files from which another process would import other code than this one runs."""
        # The system tells a process's start only to the second.
        started = psutil.Process().create_time() - 2
        for name, file in self.modules.items():
            if name in sys.modules and changed_at(file.stat()) / 1e9 > started:
                known = set(scripts.nested(scripts.compiled(source := file.read_bytes(), file)))
                running = (one.__code__ for one in self._functions if one.__code__.co_filename == str(file))
                if not known.issuperset(running) or _constants_differ(source, sys.modules[name]):
                    yield file

    def _of(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return hex(value) if type(value) is int else ascii(value)
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "itself"
            parts = [type(value).__name__, *map(self._of, self._parts(value))]
            self._digests[id(value)] = value, hashlib.sha256(" ".join(parts).encode()).hexdigest()
        return self._digests[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):
            # In a circle of references, a digest depends on where the circle was entered.
            return sorted(map(self._of, sorted(value, key=ascii)))
        if isinstance(value, CodeType):
            # This version of marshal does not say which strings are shared.
            return [marshal.dumps(value.replace(co_filename="", co_consts=()), 2), value.co_consts]
        if isinstance(value, ModuleType):
            return self._module(value.__name__, set())
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._class(value) if isinstance(value, type) else self._instance(value)

    def _class(self, owner: type) -> Iterator[Any]:
        yield owner.__qualname__
        yield from self._module(owner.__module__, set())
        if _is_followed(owner.__module__):
            yield {name: member for name, member in vars(owner).items() if _is_written(name, member)}
            yield owner.__bases__

    def _function(self, function: FunctionType) -> Iterator[Any]:
        namespace, code = function.__globals__, function.__code__
        yield from [function.__qualname__, *_named(vars(function), {"__wrapped__", "registry"})]
        if not _is_followed(module := namespace.get("__name__", "__main__")):
            yield from self._module(module, set())
            return
        self._functions.append(function)
        yield from [code, function.__defaults__, function.__kwdefaults__, vars(function)]
        yield from self._module(module, set())
        names = _names_in(code)
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                enclosed.append(cell.cell_contents)
        yield from self._values([*enclosed, *_named(namespace, _globals_in(code))], names)
        yield from self._imports(code, namespace.get("__package__"))

    def _instance(self, value: Any) -> Iterator[Any]:
        yield type(value)
        for name in ("__wrapped__", "fget", "func"):
            with suppress(Exception):
                yield getattr(value, name) if _has(value, name) else None
        try:
            # A tensor's pickle holds its address.
            plain = value.detach().cpu().numpy() if _has(value, "detach") else value
            reduce = copyreg.dispatch_table.get(type(plain))
            state = reduce(plain) if reduce else plain.__reduce_ex__(4)
            yield [list(part) if isinstance(part, Iterator) else part for part in state]
        except Exception:  # a lock, a connection or a view, which cannot be pickled
            with suppress(Exception):
                yield _ADDRESS.sub("", repr(value))

    def _values(self, values: Iterable[Any], names: set[str]) -> Iterator[Any]:
        """Of a module among them, only what code that has these `names` could use."""
        waiting, seen = list(values), set()
        for value in waiting:
            yield value
            if isinstance(value, ModuleType) and value not in seen and _is_followed(value.__name__):
                seen.add(value)
                waiting += _named(vars(value), names)

    def _module(self, name: str, names: set[str]) -> Iterator[Any]:
        """Its text, the first time that it is met, and those of its values that have one of `names`."""
        if sources := scripts.loaded_sources(name):
            if not sources.keys() <= self.scripts.keys():
                self.scripts |= sources
                for path, source in sources.items():
                    yield source
                    yield from self._imports(scripts.compiled(source, path), None)
        elif name == "__main__":
            yield _main_text()
        elif (file := users_file(name)) and name not in self.modules:
            self.modules[name] = file
            yield (source := file.read_bytes())
            if name not in sys.modules:
                package = name if file.stem == "__init__" else name.rpartition(".")[0]
                yield from self._imports(scripts.compiled(source, file), package)
        if names and name in sys.modules and _is_followed(name):
            yield from self._values([sys.modules[name]], names)

    def _imports(self, code: CodeType, package: str | None) -> Iterator[Any]:
        names = _names_in(code)
        for level, parts in scripts.imports(code):
            with suppress(ImportError):
                name = resolve_name("." * level + ".".join(parts), package)
                if users_file(name):
                    yield from self._module(name, names)


def users_file(module: str) -> Path | None:
    """Where that module is, if it is neither installed nor the main one. Nothing is imported to tell."""
    top, *inner = module.split(".")
    if top in ("shardsmith", "__main__", *sys.stdlib_module_names):
        return None
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if module not in sys.modules:
        with suppress(AttributeError, ImportError, KeyError, ValueError):
            spec = find_spec(top)
            for part in inner:
                spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
            file = spec and spec.origin
    return Path(file) if file and not file.startswith(_install_folders()) and Path(file).is_file() else None


@cache
def _install_folders() -> tuple[str, ...]:
    named = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return (*named, *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def _is_followed(module: str) -> bool:
    if module.startswith("shardsmith."):
        return False
    # One that no longer exists, or never did, was made by `exec` or `runpy`.
    return module == "__main__" or module not in sys.modules or users_file(module) is not None


def _installed_digest(module: str) -> str:
    """Of a base class that is ours or a plugin's."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if _is_followed(module) or scripts.loaded_sources(module) or module in sys.stdlib_module_names:
        return ""
    return _digest_of_file(Path(file), module.count(".") > 1 or not scripts.is_ours(module))


@cache
def _digest_of_file(file: Path, with_siblings: bool) -> str:
    """Read once, as it was imported once."""
    if not file.is_file():
        return ""
    return scripts.digest(scripts.read_sources(file) if with_siblings else {file: file.read_bytes()})


def _is_written(name: str, member: Any) -> bool:
    """Python adds members to a class, some only once an instance has been pickled."""
    # From 3.14 on, this computes the annotations. Its closure holds all the members, the added ones too.
    if name == "__annotate_func__":
        return False
    is_function = isinstance(member, FunctionType | classmethod | staticmethod)
    return is_function or name.endswith("_fields__") or not name.startswith(("__", "_abc_"))


def _names_in(code: CodeType) -> set[str]:
    return {name for inner in scripts.nested(code) for name in inner.co_names if not name.startswith("__")}


def _globals_in(code: CodeType) -> set[str]:
    steps = (step for inner in scripts.nested(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} & _names_in(code)


@cache
def _main_text() -> bytes:
    """It also covers what cannot be followed in memory."""
    file = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
    return file.read_bytes() if file.is_file() else b""


def _named(namespace: dict[str, Any], names: set[str]) -> list[Any]:
    return [namespace[name] for name in sorted(names & namespace.keys())]


def _has(value: Any, name: str) -> bool:
    """Without asking a proxy or a mock, which has everything."""
    return inspect.getattr_static(value, name, None) is not None


def _constants_differ(source: bytes, module: ModuleType) -> bool:
    """Whether a name that is set to a plain number or text has another one in memory."""
    written: dict[str, Any] = {}
    with suppress(SyntaxError):
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                written |= {ast.unparse(target): node.value.value for target in targets}
    held = {name: value for name, value in vars(module).items() if type(value) in _SCALARS}
    return any(value is not None and held.get(name, value) != value for name, value in written.items())


@cache
def media_digest() -> str:
    """Any processor may decode through the toolkit, and every segment does."""
    return digest([sha256_of(path) for path in sorted(Path(media.__file__).parent.glob("*.py"))])
