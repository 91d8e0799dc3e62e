import pickle
from collections import OrderedDict

import numpy as np
import pytest
from support.people import npz

from shardsmith import Reject
from shardsmith.storage.arrays import parse_npz
from shardsmith.storage.pickles import parse_pickle


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_object_arrays_of_plain_values_are_loaded(protocol):
    grid = np.asfortranarray(np.array([[1, "a", b"\xff"], [[2, 3], None, {4}]], object))
    value = [np.array({"loss": np.float32(2), "each": np.arange(3)}), grid, np.zeros(0), OrderedDict(a=b"")]
    losses, *rest = parse_pickle(pickle.dumps(value, protocol), "x")
    assert losses.shape == ()
    np.testing.assert_equal([losses.item(), *rest], [value[0].item(), grid, value[2], {"a": b""}])


def test_an_npz_gives_what_numpy_loads():
    arrays = {
        "names": np.array(["a", "é"], object),
        "info": np.array([{"a": 1}, {}]),
        "x": np.eye(2, dtype=">f2"),
    }
    np.testing.assert_equal(parse_npz(npz(**arrays), "x"), arrays)


def test_nothing_else_is_run(tmp_path):
    held = np.array([{"a": Touches(tmp_path / "ran")}])
    with pytest.raises(Reject, match=r"x\.pyd: .*io\.open"):
        parse_pickle(pickle.dumps(held), "x.pyd")
    with pytest.raises(Reject, match=r"held in x\.npz"):
        parse_npz(npz(held=held), "x.npz")
    assert list(parse_npz(npz(held=held, wanted=np.ones(1)), "x.npz", ["wanted", "absent"])) == ["wanted"]
    assert not (tmp_path / "ran").exists()


def test_a_cut_npz_and_an_array_that_holds_itself_are_rejected():
    whole = npz(a=np.arange(99))
    for length in range(0, len(whole), 7):
        with pytest.raises(Reject, match="not a whole"):
            parse_npz(whole[:length], "x")
    loop = np.empty(1, object)
    loop[0] = [loop]
    with pytest.raises(Reject):
        parse_pickle(pickle.dumps(loop), "x")
