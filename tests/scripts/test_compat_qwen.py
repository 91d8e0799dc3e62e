import json
import pickle
import shlex
import tarfile

import numpy as np
import pytest
from click.testing import CliRunner
from support.conversations import chat, picture
from support.outputs import cli_in_process, rejects

from shardsmith.scripts.cli import commands

pytestmark = pytest.mark.torch


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_the_tars_hold_the_scripts_members_and_arrays(tmp_path):
    from qwen_vl_utils import fetch_image

    (folder := tmp_path / "media").mkdir()
    pictures = {"a.jpg": ((500, 375), "JPEG"), "b.png": ((10, 10), "PNG"), "c.jpg": ((56, 84), "JPEG")}
    for name, (size, encoding) in pictures.items():
        (folder / name).write_bytes(picture(0, size, encoding))
    rows = [
        chat("<image>é", id="first", image="a.jpg"),
        chat("<image><image>", id=17, images=["b.png", "c.jpg"]),
        chat(),
        chat("<image>", image="absent.jpg"),
        chat(id="v1.2"),
    ]
    (tmp_path / "dataset.json").write_text(json.dumps(rows))
    cli_in_process(
        "compat",
        "qwen-wds",
        "--dataset-root",
        tmp_path,
        "--mediate-path",
        "media",
        "--max-samples-per-tar",
        2,
    )

    tars = sorted((tmp_path / "wds").glob("*.tar"))
    assert [path.name for path in tars] == ["pretrain-0.tar", "pretrain-1.tar", "pretrain-2.tar"]
    stored = {name: content for path in tars for name, content in members(path).items()}
    expected = {"first": ["a.jpg"], "17": ["b.png", "c.jpg"], "2": [], "v1%2E2": []}
    assert list(stored) == [f"{key}.{member}" for key in expected for member in ("jpgs", "json", "videos")]
    for (key, names), row in zip(expected.items(), [*rows[:3], rows[4]], strict=True):
        assert stored[f"{key}.json"] == json.dumps(row["conversations"]).encode()
        assert pickle.loads(stored[f"{key}.videos"]) == []
        for array, name in zip(pickle.loads(stored[f"{key}.jpgs"]), names, strict=True):
            reference = np.asarray(fetch_image({"image": str(folder / name)}))
            np.testing.assert_array_equal(array, reference, strict=True)
    assert [reject["key"] for reject in rejects(tmp_path / "wds")] == ["3"]


def test_a_video_becomes_the_scripts_float_frames(tmp_path, real_data):
    (tmp_path / "a.mp4").symlink_to(real_data / "sharegpt-llamafactory/data/mllm_demo_data/4.mp4")
    (tmp_path / "videos.json").write_text(json.dumps([chat("<video>", video="a.mp4")]))
    done = CliRunner().invoke(
        commands, ["compat", "qwen-wds", f"--dataset-root={tmp_path}", "--json=videos.json"]
    )
    assert done.exit_code == 0, done.output
    (frames,) = pickle.loads(members(tmp_path / "wds/pretrain-0.tar")["0.videos"])
    assert len(frames) >= 4 and len(frames) % 2 == 0
    for frame in frames:
        assert (
            frame.dtype == np.float32 and len(frame) == 3 and frame.shape[1] % 28 == frame.shape[2] % 28 == 0
        )


def test_a_remedy_that_needs_another_flag_comes_with_a_command_that_takes_it(tmp_path):
    root = tmp_path / "it's here"
    root.mkdir()
    arguments = ["compat", "qwen-wds", "--dataset-root", str(root)]
    assert "--json" in CliRunner().invoke(commands, arguments).stderr
    (root / "dataset.json").write_bytes(json.dumps([chat("é")], ensure_ascii=False).encode("cp1252"))
    done = CliRunner().invoke(commands, arguments)
    assert done.exit_code == 1 and "--encoding" in done.stderr
    command = shlex.split(done.stderr.partition("every flag: shardsmith")[2])
    assert CliRunner().invoke(commands, [*command, "--encoding", "cp1252"]).exit_code == 0
    assert json.loads(members(root / "wds/pretrain-0.tar")["0.json"])[0]["value"] == "é"
