import pytest
from support.notes import FORMATS, write_notes


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def source(tmp_path):
    return write_notes(tmp_path / "notes", 40)
