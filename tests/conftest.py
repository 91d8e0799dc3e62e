import compileall
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from tqdm.std import TqdmDefaultWriteLock

# Set before `datasets` is imported. Subprocesses inherit them.
CACHE = tempfile.mkdtemp(prefix="datasets-cache-")
os.environ.update(
    HF_DATASETS_CACHE=CACHE,
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    AWS_EC2_METADATA_DISABLED="true",
    TOKENIZERS_PARALLELISM="false",
    # Idle threads spin after every fork, and take the core of the other test process.
    OPENBLAS_NUM_THREADS="1",
    OMP_NUM_THREADS="1",
    # Spark's JVMs live for seconds: too briefly for the optimising compiler or a parallel collector to pay.
    JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
)

# A forked build that a test kills could take tqdm's lock between processes with it.
TqdmDefaultWriteLock.mp_lock = None

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# As in the command. At the usual threshold the collector walks all that was imported, again and again.
gc.set_threshold(50_000)

# These share a Spark cluster, or fork the most. An idle process steals from the end of the other's list,
# so they stay together, in the one that has not loaded torch.
FIRST = ("tests/engines/", "tests/building/", "tests/formats/")


def pytest_sessionstart(session):
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the product again.
    for folder in ("src", "builders", "processors", "scripts"):
        compileall.compile_dir(session.config.rootpath / folder, quiet=2)


def pytest_collection_modifyitems(config, items):
    """Builds fork, and a fork is cheap only until torch is loaded. So the tests that load it come last."""
    items.sort(key=lambda item: (bool(item.get_closest_marker("torch")), not item.nodeid.startswith(FIRST)))
    config.collection_loaded_torch = "torch" in sys.modules


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test runs as far as it can without a heavy peer, and is skipped where it imports one."""
    __tracebackhide__ = True
    try:
        return (yield)
    except Exception as error:
        from support.needs import need_what_failed_to_import

        need_what_failed_to_import(error)
        raise


pytest_runtest_setup = pytest_runtest_call


def pytest_unconfigure():
    shutil.rmtree(CACHE, ignore_errors=True)


@pytest.fixture(autouse=True)
def torch_only_where_marked(request):
    """To stream, `datasets` imports torch if it is installed. In an unmarked test it does without."""
    from datasets import config

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("torch"):
            patch.setattr(config, "TORCH_AVAILABLE", False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SHARDSMITH_REAL_DATA"):
        pytest.skip("SHARDSMITH_REAL_DATA is not set")
    return Path(os.environ["SHARDSMITH_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def hindi(real_data):
    return real_data / "commonvoice-6.1/cv-corpus-6.1-2020-12-11/hi"


@pytest.fixture(scope="session")
def tiny():
    """whisper-tiny as a local folder, so that only this fixture asks the Hub."""
    from huggingface_hub import snapshot_download

    return snapshot_download("openai/whisper-tiny", allow_patterns=["*.json", "*.txt", "*.safetensors"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["parquet", "arrow", "webdataset"])
def format(request):
    """Those that hold any columns."""
    return request.param


@pytest.fixture
def source(tmp_path):
    from support.notes import write_notes

    return write_notes(tmp_path / "notes", 40)


@pytest.fixture(scope="module")
def hub_server():
    from support.hub import Hub

    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def hub(hub_server, monkeypatch, tmp_path):
    """A stand-in for the Hub on loopback, which the real clients are pointed at."""
    from support.hub import talk_to

    return talk_to(hub_server, monkeypatch, tmp_path)


@pytest.fixture
def server(monkeypatch, tmp_path):
    from datasets import config
    from support.web import serving

    from shardsmith.storage import web

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(web, "WAITS_SECONDS", (0.001, 0.001))
    with serving() as server:
        yield server
