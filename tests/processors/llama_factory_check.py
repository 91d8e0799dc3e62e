"""The layouts for LLaMA-Factory, through its own loader and collator. `make test-llama-factory` runs this."""

import json
import re
import subprocess

import pytest
from support.chat_models import qwen
from support.conversations import chat, picture, save_rows
from support.outputs import IN_PROCESS, ROOT

import shardsmith

CALLS = [{"function": {"name": name, "arguments": '{"text": "</tool_call>"}'}} for name in "fg"]
PARALLEL_CALLS = [
    {"role": "user", "content": "Go"},
    {"role": "assistant", "content": "Wait.", "tool_calls": CALLS},
    {"role": "tool", "content": "1"},
    {"role": "tool", "content": "2"},
    {"role": "assistant", "content": "Done"},
]


@pytest.fixture(scope="module")
def loaded(real_data, tmp_path_factory):
    folder, jobs, built = tmp_path_factory.mktemp("llama-factory"), {}, {}
    demos, texts = real_data / "sharegpt-llamafactory/data", real_data / "sharegpt-text"
    (folder / "a.png").write_bytes(picture(size=(96, 64)))
    mixed = [
        chat(),
        chat("<image>What?", image="a.png"),
        chat("<video>And?", video=["a.png"] * 4),
        {"messages": PARALLEL_CALLS, "tools": [{"name": "f"}, {"name": "g"}]},
    ]
    save_rows(folder / "corpus/train.jsonl", [chat()])
    save_rows(folder / "corpus/validation.jsonl", mixed)
    ranked = {"prompt": "<image>What?", "images": ["a.png"], "chosen": "Dots", "rejected": "A cat"}

    def add(name, source, job=(), trainer="llama-factory", **options):
        out = folder / name
        shardsmith.build(source, out, trainer=trainer, patch_size=16, **IN_PROCESS, **options)
        jobs[name] = {"out": str(out), "cwd": str(folder), "template": "qwen3_vl_nothink", **dict(job)}
        built[name] = len(shardsmith.read(out, jobs[name].get("dataset", "train")))

    add("images", demos / "mllm_demo.json")
    add("arrow", demos / "mllm_demo.json", format="arrow")
    add("videos", demos / "mllm_video_demo.json", {"cwd": str(folder / "videos")}, nframes=4)
    add("mixed", folder / "corpus", {"cwd": str(folder / "mixed"), "dataset": "validation"})
    add("audio", demos / "mllm_audio_demo.json", {"clips_only": True})
    add("tools", texts / "glaive_toolcall_en_demo.json")
    add("reasoning", texts / "reason_tool_use_demo_50.jsonl")
    add("ranking", texts / "dpo_en_demo.json", {"stage": "rm"}, "llama-factory-dpo")
    add("ranked images", save_rows(folder / "r.jsonl", [ranked]), {"stage": "rm"}, "llama-factory-dpo")
    for name in ("mllm_demo", "glaive_toolcall_en_demo", "dpo_en_demo"):
        (folder / f"{name}.json").symlink_to((demos if "mllm" in name else texts) / f"{name}.json")
        jobs[name] = {**jobs["images"], "out": str(folder), "dataset": name}
    jobs["dpo_en_demo"]["stage"] = "rm"
    for name in ("dataset_info.json", "mllm_demo_data"):
        (folder / name).symlink_to(demos / name)

    peer = [ROOT / ".venv-llama-factory/bin/python", "-P", ROOT / "tests/support/llama_factory_peer.py"]
    command = [*peer, qwen(real_data, "qwen3-vl"), json.dumps(jobs)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]
    results = json.loads(done.stdout.splitlines()[-1])
    del built["audio"]
    # It skips a row with no more than a line in its log.
    assert {name: len(results[name]["rows"]) for name in built} == built
    return results


@pytest.mark.parametrize(
    ("ours", "source"),
    [
        ("images", "mllm_demo"),
        ("arrow", "mllm_demo"),
        ("tools", "glaive_toolcall_en_demo"),
        ("ranking", "dpo_en_demo"),
    ],
)
def test_it_makes_the_same_of_a_build_as_of_its_own_demo(loaded, ours, source):
    # For an empty list of tools it writes an empty system turn. A build stores no such list.
    expected = json.dumps(loaded[source]).replace(r"<|im_start|>system\n<|im_end|>\n", "")
    assert loaded[ours] == json.loads(expected)


def test_frames_are_timed_at_two_a_second(loaded):
    assert [grid[0] for grid in loaded["videos"]["video_grid_thw"]] == [2, 2, 2]
    for row in loaded["videos"]["rows"]:
        assert re.findall(r"<([\d.]+) seconds>", row["input_ids"]) == ["0.2", "1.2"]


def test_a_batch_mixes_text_images_videos_and_calls(loaded):
    mixed = loaded["mixed"]
    assert len(mixed["image_grid_thw"]) == len(mixed["video_grid_thw"]) == 1
    assert not any(re.search("<image>|<video>", row["input_ids"]) for row in mixed["rows"])
    calls = [f'<tool_call>\n{{"name": "{name}", "arguments": {{"text": "</tool_call>"}}}}' for name in "fg"]
    answers = "Wait.\n{}\n</tool_call>\n{}\n</tool_call><|im_end|>\nDone<|im_end|>\n".format(*calls)
    assert mixed["rows"][3]["labels"] == answers
    assert mixed["rows"][3]["input_ids"].count("<tool_response>") == 2


def test_both_answers_of_a_ranked_row_get_its_image(loaded):
    (row,) = loaded["ranked images"]["rows"]
    assert (row["chosen_labels"], row["rejected_labels"]) == ("Dots<|im_end|>\n", "A cat<|im_end|>\n")
    assert len(loaded["ranked images"]["image_grid_thw"]) == 2


def test_audio_decodes(loaded):
    assert len(loaded["audio"]) == 3 and min(loaded["audio"]) > 16_000
