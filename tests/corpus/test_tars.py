import gzip
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.images import tar_of

from shardsmith import Media, Reject, ShardsmithError
from shardsmith.corpus.tars import list_tar

FILES = {"a.jpg": b"a" * 700, "b.jpg": b"b" * 512, "c.jpg": b"c"}
WHOLE = tar_of(FILES)
MEMBERS_END = 512 * 7


def listed(folder, content):
    (folder / "x.tar").write_bytes(content)
    return dict(list_tar(Media.at(str(folder / "x.tar"), "x.tar")))


def contents(members):
    return {name: member.read() for name, member in members.items()}


@given(
    files=st.dictionaries(st.text("aé猫 _", min_size=1, max_size=150), st.binary(min_size=1, max_size=1100)),
    dialect=st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_members_of_a_tar_in_a_tar_are_read_in_place(tmp_path_factory, files, dialect):
    inner = tar_of(files, format=dialect)
    outer = listed(tmp_path_factory.mktemp("tar"), tar_of({"./one.tar": inner, "two.tar": inner}))
    for name in ("one.tar", "two.tar"):
        members = dict(list_tar(outer[name]))
        assert contents(members) == files
        for path, member in members.items():
            assert member.name == f"x.tar/{name}/{path}" and member.stored(b"")["path"] == path
            assert member.local_path is None


@pytest.mark.parametrize("length", [*range(0, MEMBERS_END + 1, 256), 1, 513, MEMBERS_END + 511])
def test_a_tar_cut_anywhere_is_an_error_that_names_it(tmp_path, length):
    with pytest.raises(ShardsmithError, match=r"^x\.tar is cut"):
        listed(tmp_path, WHOLE[:length])
    outer = listed(tmp_path, tar_of({"cut.tar": WHOLE[:length], "next.tar": WHOLE}))
    with pytest.raises(ShardsmithError, match=r"^x\.tar/cut\.tar is cut"):
        list(list_tar(outer["cut.tar"]))


def test_a_damaged_header_or_an_unfilled_download_is_not_the_end(tmp_path):
    for content in (WHOLE[:1536] + b"?" * 512 + WHOLE[2048:], WHOLE[:1536] + bytes(5 << 20)):
        with pytest.raises(ShardsmithError, match="cut or damaged"):
            listed(tmp_path, content)


def test_joined_tars_are_read_to_the_last(tmp_path):
    assert contents(listed(tmp_path, WHOLE + tar_of({"d.jpg": b"d"}))) == {**FILES, "d.jpg": b"d"}


def test_links_and_empty_members(tmp_path):
    def link(name, kind, target):
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, target
        return member.tobuf()

    links = [
        ("hard", tarfile.LNKTYPE, "a.jpg"),
        ("in/soft", tarfile.SYMTYPE, "../c.jpg"),
        ("out", tarfile.SYMTYPE, "x.tar"),
    ]
    members = listed(
        tmp_path, WHOLE[:MEMBERS_END] + b"".join(link(*each) for each in links) + tar_of({"empty": b""})
    )
    assert (members["hard"].read(), members["in/soft"].read()) == (FILES["a.jpg"], b"c")
    for name, message in (("out", "does not exist"), ("empty", "is empty")):
        with pytest.raises(Reject, match=message):
            members[name].read()


def test_a_compressed_tar_gets_the_remedy(tmp_path):
    with pytest.raises(ShardsmithError, match="Decompress it"):
        listed(tmp_path, gzip.compress(WHOLE))


def test_a_tar_cut_after_listing_fails_the_build_and_rejects_nothing(tmp_path):
    members = listed(tmp_path, WHOLE)
    (tmp_path / "x.tar").write_bytes(WHOLE[:600])
    with pytest.raises(ShardsmithError, match="was cut"):
        members["a.jpg"].read()
