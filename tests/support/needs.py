"""What some tests need beyond `pip install ".[dev]"`, and the peers that `make test-core` leaves out.

Without it they are skipped, and say why. CI installs all of it, and sets SHARDSMITH_NO_SKIPS to fail instead.
"""

import os
import re
import shutil
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec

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


HEAVY_PEERS = (
    *("accelerate", "librosa", "lightning", "megatron", "pyspark", "pytorch_lightning", "qwen_vl_utils"),
    *("ray", "selenium", "submitit", "torch", "torchvision", "trl", "webdataset"),
)

_CHECKS = {
    **{peer: (partial(find_spec, peer), f"{peer}, from the extra dev") for peer in HEAVY_PEERS},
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


def need_what_failed_to_import(error):
    """As Python, Shardsmith and transformers word it, in this process or in a child's output."""
    __tracebackhide__ = True
    if isinstance(error, ExceptionGroup):
        for one in error.exceptions:
            need_what_failed_to_import(one)
    said = re.sub(r"\bpytorch\b", "torch", str(error).lower())
    for name in re.findall(r"(?:no module named '|shardsmith\[|needs |requires (?:the )?)(\w+)", said):
        if name in HEAVY_PEERS:
            need(name)
