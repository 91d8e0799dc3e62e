"""Control characters in users' text, and flags that are given twice."""

import io
import json

import click
import pytest
from datasets import Value
from support import notes
from support.notes import write_notes
from support.outputs import IN_PROCESS, cli_in_process, python
from support.rows import build_rows

from shardsmith import ShardsmithError
from shardsmith.corpus import logger
from shardsmith.errors import escaped
from shardsmith.scripts.cli import commands
from shardsmith.scripts.flags import Command
from shardsmith.scripts.terminal import EscapingStderr
from shardsmith.workers.progress import Bar

ODD = "a\x1b[2J\x07\n\r\t\x7f\x9b\u202e\u2066z"
SHOWN = r"a\x1b[2J\x07\n\r\t\x7f\x9b\u202e\u2066z"
QUICK = ["--builder", notes.__file__, "--num-proc", "1", "--sample-timeout", "none"]


def test_only_control_characters_are_escaped():
    ordinary = "हिन्दी می\u200cخواهم\u200f 👩\u200d🔬 C:\\new\xa0é"
    assert [escaped(text) for text in (ordinary, ODD, SHOWN, "\udc9b")] == [ordinary, SHOWN, SHOWN, r"\udc9b"]


def test_summaries_are_escaped_and_json_is_exact(tmp_path):
    build_rows(out := tmp_path / ODD, {ODD: Value("int32")}, {"train": [{ODD: 1}]}, **IN_PROCESS)
    lines = cli_in_process("info", out).stdout.split("\n")
    assert lines[0].startswith(f"{tmp_path}/{SHOWN}: ") and f"Columns: key, {SHOWN}" in lines
    assert eval(lines[-2].partition("(")[2][:-1]) == str(out)
    assert cli_in_process("report", out).stdout == f"{tmp_path}/{SHOWN}/report.html\n"
    (out / f"data/train/{ODD}.parquet").touch()
    done = cli_in_process("verify", out, status=1)
    assert f"data/train/{SHOWN}.parquet" in done.stdout and f"{SHOWN} has 1 problem" in done.stderr
    as_json = cli_in_process("verify", out, "--json", status=1).stdout
    assert json.loads(as_json)["problems"][0]["path"] == f"data/train/{ODD}.parquet"
    assert all(map(str.isprintable, lines + as_json.split("\n")))


def test_a_dry_runs_rejects_are_escaped(tmp_path, out):
    source = write_notes(tmp_path / "notes", 1)
    (source / f"train/{ODD}.txt").write_text("bad")
    assert f"{SHOWN}.txt: the note is bad" in cli_in_process("build", source, out, *QUICK, "--dry-run").stdout


def test_errors_notices_and_bars_are_escaped_in_python_too(caplog):
    logger.warning("100%% of %s", ODD)
    assert caplog.messages == [f"100% of {SHOWN}"]
    assert str(error := ShardsmithError(ODD)) == SHOWN and error.args == (ODD,)
    with Bar(desc=ODD, total=1) as bar:
        assert str(bar).startswith(SHOWN)


def test_a_commands_stderr_escapes_warnings_and_tracebacks():
    code = """
import sys, traceback, warnings
from shardsmith.scripts import cli
def fail(prog_name):
    warnings.warn(sys.argv[1])
    traceback.print_exception(OSError(sys.argv[1]))
cli.commands = fail
cli.main()
"""
    assert python(code, "a\x1b]0;title\x07").stderr.count(r"a\x1b]0;title\x07") == 2


def test_a_commands_stderr_lets_bars_redraw():
    EscapingStderr(stream := io.StringIO()).write("\n\r\x1b[32m50%\x1b[0m\x1b[A")
    assert stream.getvalue() == "\n\r50%\x1b[A"


def notices(*arguments):
    """Parses a command's line, and does not run it."""

    @click.command()
    def parse():
        name, *rest = map(str, arguments)
        commands.commands[name].make_context(name, rest)

    return click.testing.CliRunner().invoke(parse, catch_exceptions=False).stderr.splitlines()


def test_a_flag_given_twice_keeps_the_last_and_says_so(tmp_path, out):
    flags = ["--width", "9", "--format=arrow", "--width=3", "--format", "parquet", "--width", "2"]
    done = cli_in_process("build", write_notes(tmp_path / "notes", 1), out, *QUICK, *flags, "--json")
    assert json.loads(done.stdout)["format"] == "parquet"
    assert "--format takes one value: dropped arrow, and kept parquet.\n" in done.stderr
    assert "--width takes one value: dropped 9 3, and kept 2.\n" in done.stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("report out -oa --output b", ["--output takes one value: dropped a, and kept b."]),
        ("work out --part 0/2 --part=1/2", ["--part takes one value: dropped 0/2, and kept 1/2."]),
        ("push out a/b --private --public", ["--private is dropped, since --public comes after it."]),
        ("build in out --public --private", ["--public is dropped, since --private comes after it."]),
        ("build in out --split a --split b --limit 1 --limit=1 --json --json", []),
        ("push --revision --revision -- --revision a/b", []),
    ],
)
def test_every_way_to_repeat_a_flag(line, expected):
    assert notices(*line.split()) == expected


def test_a_dropped_secret_is_not_shown(tmp_path):
    (script := tmp_path / "remote.py").write_text(
        "import shardsmith\nclass Remote(shardsmith.Processor):\n"
        "    api_key = shardsmith.Option('', 'For the service.')\n"
        "    def process(self, record): ...\n"
    )
    twice = {
        "--storage-options": '{"secret": "hunter%d"}',
        "--api-key": "hunter%d",
        "--master": "spark://me:hunter%d@127.0.0.1",
    }
    flags = [f"{name}={value % n}" for name, value in twice.items() for n in (1, 2)]
    said = notices("build", "in", "out", "--processor", script, *flags)
    said += notices("info", "out", "--storage-options", "hunter3", *flags[:2])
    assert sorted(line.split()[0] for line in said) == sorted([*twice, "--storage-options"])
    assert "hunter" not in "".join(said)
    assert "hunter" not in cli_in_process("info", "out", "--storage-options", "{hunter", status=2).stderr


def test_every_command_with_a_value_to_drop_says_so():
    every = [*commands.commands.values(), *commands.commands["compat"].commands.values()]
    for command in every:
        takes_values = any(isinstance(one, click.Option) and not one.is_flag for one in command.params)
        assert isinstance(command, Command) or not takes_values, command.name
