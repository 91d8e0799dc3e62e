"""What some tests need beyond `pip install ".[dev]"`.

Without it they are skipped, and say why. CI installs all of it, and sets SHARDSMITH_NO_SKIPS to fail instead.
"""

import os
import shutil
from functools import cache
from importlib import import_module

import pytest

from .browser import find_browser
from .clusters import slurm_program
from .outputs import ROOT


@cache
def _has_torchcodec():
    try:
        return bool(import_module("torchcodec.decoders") and import_module("torchcodec.encoders"))
    except (ImportError, OSError, RuntimeError):
        return False


_CHECKS = {
    "torchcodec": (_has_torchcodec, "torchcodec and FFmpeg's libraries"),
    "java": (lambda: shutil.which("java"), "Java 17 or later"),
    "slurm": (lambda: all(map(slurm_program, ["slurmctld", "slurmd", "munged"])), "Slurm's daemons"),
    "chromium": (find_browser, "chromium and chromedriver"),
    "petastorm": ((ROOT / ".venv-petastorm/.installed").exists, "`make test` under Python 3.11 or 3.12"),
    "wheel": ((ROOT / ".venv-wheel/.installed").exists, "the environment that `make test` sets up"),
}


def need(name):
    is_there, what = _CHECKS[name]
    if not is_there():
        __tracebackhide__ = True
        (pytest.fail if os.environ.get("SHARDSMITH_NO_SKIPS") else pytest.skip)(f"it needs {what}")
