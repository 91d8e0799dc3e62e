import errno
import hashlib
import os
from contextlib import closing

import pytest
from support import notes
from support.notes import write_notes

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.storage.files import HashedFile


def test_a_head_that_comes_last_is_part_of_the_checksum(tmp_path):
    with closing(HashedFile(tmp_path / "file")) as file:
        file.reserve_head(4)
        file.write(b"body")
        with pytest.raises(ValueError, match="room for a head of 4"):
            file.fill_head(b"too long")
        file.fill_head(b"head")
        assert (file.tell(), file.finish()) == (8, hashlib.sha256(b"headbody").hexdigest())
    assert file.path.read_bytes() == b"headbody"


@pytest.mark.parametrize("failing", [1, 3])
def test_a_shard_that_fails_to_sync_stops_the_build_and_is_not_kept(tmp_path, out, monkeypatch, failing):
    source, options = write_notes(tmp_path / "notes", 8), {"builder": notes.__file__, "shard_samples": 2}
    finish, shards = HashedFile.finish, []

    def finish_or_fail(file):
        if file.path.suffix == ".data":
            shards.append(file)
        if file in shards[failing:]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return finish(file)

    with monkeypatch.context() as patch, pytest.raises(ShardsmithError, match="No space left"):
        patch.setattr(HashedFile, "finish", finish_or_fail)
        shardsmith.build(source, out, num_proc=1, **options)
    assert shardsmith.build(source, out, num_proc=2, **options)["shards_reused"] == failing
    assert len(shardsmith.read(out)) == 8
