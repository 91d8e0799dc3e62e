"""Sources behind fsspec, against an S3 server and a web server on loopback."""

import fsspec
import pytest
from support.mixes import write_tar
from support.s3 import s3_server
from support.served_folder import Ranges, served

import shardsmith
from shardsmith import Mix, ShardsmithError

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def s3(places):
    with s3_server() as options:
        for name, place in places.items():
            fsspec.filesystem("s3", **options).put(str(place), f"bucket/{name}", recursive=True)
        yield options


def contents(batches):
    return [(sample["key"], sample.get("image"), sample.get("cls")) for batch in batches for sample in batch]


def test_a_copy_on_s3_continues_the_local_checkpoint_in_workers(places, s3):
    urls = ["parquet", "arrow", "webdataset", "foreign/{000..002}.tar", "six/*.tar"]
    remote = Mix([{"path": f"s3://bucket/{url}", "storage_options": s3} for url in urls], 40, decode=False)
    local = Mix(list(places.values()), 40, decode=False).loader(10, 0, collate_fn=list)
    next(batches := iter(local))
    (loader := remote.loader(10, 2, collate_fn=list)).load_state_dict(local.state_dict())
    assert contents(loader) == contents(batches)


def test_a_remote_tar_that_changes_is_noticed_and_indexed_again(s3, tmp_path):
    def upload(*members, mode="w"):
        fsspec.filesystem("s3", **s3).put(
            str(write_tar(tmp_path / "a.tar", members, mode)), "bucket/one/a.tar"
        )
        return Mix([{"path": "s3://bucket/one", "storage_options": s3}], 1)

    old, new = upload(("a.txt", b"old")), upload(("a.txt", b"newer"))
    assert next(iter(new))["txt"] == "newer"
    with pytest.raises(ShardsmithError, match=r"a\.tar was cut, changed"):
        list(old)
    assert next(iter(upload(("a.txt", b"packed"), mode="w:gz")))["txt"] == "packed"


def test_tars_on_a_web_server_that_fails_now_and_then(places):
    with served(places["six"].parent) as root:
        url = f"{root}/foreign/{{000..002}}.tar"
        mix = Mix([f"{url}?signature=secret"], 4)
        Ranges.failures = 1
        assert contents([samples := list(mix)]) == contents([Mix([places["foreign"]], 4)])
        assert samples[0]["source"] == url and "secret" not in str(mix.state_dict())


def test_tars_on_s3_can_be_built(s3, out):
    shardsmith.build("s3://bucket/foreign", out, storage_options=s3, num_proc=1)
    assert [row["label"] for row in shardsmith.read(out)] == list(range(90))
