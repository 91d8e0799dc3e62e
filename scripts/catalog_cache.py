"""The catalog on disk, for completion: making it imports `datasets`, which is too slow for a key press."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from shardsmith import registry

from .catalog import FINDERS, Flag, Section, installed_sections


def remembered_sections() -> list[Section]:
    """`installed_sections()`, made again only when an entry point or a module behind one has changed."""
    points = [point for kind in FINDERS for point in registry.installed(f"{kind}s").values()]
    declarations = [f"{point.name} = {point.value}" for point in points]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = home / "shardsmith" / f"flags-{hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:16]}.json"
    # A file that is missing, half written or another release's is only a miss.
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(path.read_bytes())
        if saved["points"] == declarations and saved["files"] == _stamps(list(saved["files"])):
            return [
                Section(**{**section, "flags": [Flag(**flag) for flag in section["flags"]]})
                for section in saved["sections"]
            ]
    sections = installed_sections()
    if any(len(registry.working(f"{kind}s")) < len(registry.installed(f"{kind}s")) for kind in FINDERS):
        # Nothing would tell when the plugin that does not import is mended.
        return sections
    packages = {"shardsmith", *(point.module.partition(".")[0] for point in points)}
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in packages]
    files = [file for module in modules if (file := getattr(module, "__file__", None))]
    with suppress(OSError):
        saved = {"points": declarations, "files": _stamps(files), "sections": list(map(asdict, sections))}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(saved))
    return sections


def _stamps(files: list[str]) -> dict[str, int]:
    return {file: os.stat(file).st_mtime_ns for file in files}
