import os
import signal
import threading

import psutil
from support import notes
from support.clusters import private_ray, wait_until
from support.notes import build, texts, write_notes
from support.outputs import cli

import shardsmith


def test_the_command_starts_a_cluster_of_its_own(source, out):
    with private_ray() as private:
        done = cli(
            "build",
            source,
            out,
            "--builder",
            notes.__file__,
            "--engine",
            "ray",
            "--num-proc",
            "1",
            env=os.environ | private,
        )
    assert "40/40" in done.stderr and len(texts(out)) == 40


def test_a_task_whose_process_is_killed_runs_again(ray, workers, tmp_path, out):
    def kill_a_task():
        task = psutil.Process(int(wait_until(lambda: os.listdir(workers))[0])).parent()
        assert psutil.Process() in task.parents()
        task.send_signal(signal.SIGKILL)
        killed.append(task)

    killed = []
    threading.Thread(target=kill_a_task, daemon=True).start()
    build(write_notes(tmp_path / "notes", 200), out, shard_samples=100, **ray)
    assert killed and texts(out) == [f"note {n}" for n in range(200)]


def test_a_step_gets_the_gpu_that_ray_gives_its_task(ray, source, tmp_path, out):
    (script := tmp_path / "gpu.py").write_text(
        "import os, datasets, shardsmith\n"
        "class Gpu(shardsmith.Processor):\n"
        "    uses_gpu = True\n"
        "    def features(self, columns): return {'text': datasets.Value('string')}\n"
        "    def start(self): self.gpu = f\"{os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}\"\n"
        "    def process(self, record): return {'text': self.gpu}\n"
    )
    build(source, out, processor=script, shard_samples=10, **ray)
    assert {row["text"].split()[0] for row in shardsmith.read(out)} == {"0"}
