"""Running Shardsmith as a user would, and looking at what it wrote."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from shardsmith.scripts.cli import commands

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("shardsmith"))
# A build with these forks no worker, which halves its cost. For tests that are not about workers.
IN_PROCESS = {"num_proc": 1, "sample_timeout": "none"}


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_in_process(*arguments, status=0):
    """Saves `cli`'s second or two of imports, where a process of its own would prove nothing more."""
    done = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    assert "Traceback" not in done.stderr
    return done


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done


def allow_ctrl_c():
    """As `preexec_fn`: a suite that runs in the background passes on that SIGINT is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def rejects(out):
    return [json.loads(line) for line in (out / "rejects.jsonl").read_text("utf-8").splitlines()]


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def published_bytes(out):
    """What must be the same in any two builds of one input."""
    return {path: content for path, content in files_in(out).items() if ".shardsmith" not in path.split("/")}


def assert_same_rows(actual, expected):
    actual, expected = list(actual), list(expected)
    assert [sorted(row) for row in actual] == [sorted(row) for row in expected]
    np.testing.assert_equal(actual, expected)
