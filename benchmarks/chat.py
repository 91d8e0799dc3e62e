"""Photo conversations to token ids and labels for Qwen3-VL: against `datasets.map`, and no --model."""

import argparse
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq
from measure import SHARDSMITH, Command, alternate, arguments, in_child, prepared, real_data, report, require
from vision_language import INPUTS

PEER = Path(__file__).with_name("chat_peer.py")


def make_corpus(folder: Path, rows: int, exchanges: int) -> None:
    """With `exchanges`, each photo gets that many real questions and answers."""
    subprocess.run([sys.executable, INPUTS, "photos", folder, str(rows)], check=True)
    if not exchanges:
        return
    real = json.loads((real_data() / "sharegpt-text/glaive_toolcall_en_demo.json").read_text("utf-8"))
    said = {
        role: [turn for row in real for turn in row["conversations"] if turn["from"] == role]
        for role in ("human", "gpt")
    }
    listed = json.loads((path := folder / "dataset.json").read_text("utf-8"))
    for number, row in enumerate(listed):
        for place in range(number * exchanges, (number + 1) * exchanges):
            row["conversations"] += [turns[place % len(turns)] for turns in said.values()]
    path.write_text(json.dumps(listed), "utf-8")


def make_model(folder: Path, template: Path) -> None:
    shutil.copytree(
        real_data() / "qwen-processors/qwen3-vl", folder, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    shutil.copy(template, folder / "chat_template.jinja")


def check_same_tokens(commands: list[Command], work: Path) -> None:
    tables = []
    for command in commands:
        shutil.rmtree(out := work / "out", ignore_errors=True)
        subprocess.run(command(out), check=True, capture_output=True)
        table = pq.read_table(sorted(out.glob("**/train*.parquet")), columns=["id", "input_ids", "labels"])
        tables.append(table.sort_by("id").to_pydict())
    if tables[0] != tables[1]:
        raise SystemExit("The two give different ids or labels.")
    print(f"Both give the same {sum(map(len, tables[0]['input_ids'])):,} ids and labels.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000)
    parser.add_argument("--exchanges", type=int, default=0, help="more questions and answers in each row")
    given = arguments(parser, rounds=5)
    require("trl")
    templates = Path(find_spec("trl").origin).with_name("chat_templates")
    corpus = prepared(given.work / "chat-photos", make_corpus, given.rows, given.exchanges)
    model = prepared(given.work / "qwen3-vl", lambda folder: make_model(folder, templates / "qwen3_vl.jinja"))
    if given.prepare:
        return
    build = [SHARDSMITH, "build", corpus / "dataset.json", "--num-proc", "2"]
    commands: dict[str, Command] = {
        "shardsmith --model": lambda out: [*build, out, "--model", model],
        "datasets.map": lambda out: [
            sys.executable,
            PEER,
            corpus,
            model,
            templates / "qwen3_vl_training.jinja",
            out,
        ],
        "shardsmith": lambda out: [*build, out, "--patch-size", "16"],
    }
    in_child(check_same_tokens, list(commands.values())[:2], given.work)
    ours, theirs, plain = alternate(commands, given.work, given.rounds).values()
    report(
        [
            ("speed over datasets.map's", theirs.seconds / ours.seconds, ">=", 5),
            ("time over that of a build without --model", ours.seconds / plain.seconds, "<=", 1.5),
        ]
    )


if __name__ == "__main__":
    main()
