import os
from unittest import mock

import pytest
from support import clusters
from support.needs import need


@pytest.fixture(scope="package")
def workers(tmp_path_factory):
    """A folder in which each worker on a cluster leaves a file, named after its process."""
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="package")
def environment(workers):
    return {"NOTES_DELAY": "0.005", "NOTES_WORKERS": str(workers)}


@pytest.fixture(scope="package")
def spark(environment):
    need("java")
    with clusters.spark_cluster(environment):
        yield {"engine": "spark"}


@pytest.fixture(scope="package")
def ray(environment):
    with clusters.ray_cluster(environment, num_gpus=1):
        yield {"engine": "ray"}


@pytest.fixture(scope="package")
def slurm_conf():
    need("submitit")
    need("slurm")
    with clusters.slurm_cluster() as found:
        yield found


@pytest.fixture
def slurm(slurm_conf, environment):
    with mock.patch.dict(os.environ, slurm_conf | environment):
        yield {"engine": "slurm", "num_proc": 1, "parts": 2}


@pytest.fixture(autouse=True)
def no_workers_yet(workers):
    for mark in workers.iterdir():
        mark.unlink()
