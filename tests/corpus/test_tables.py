import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith import Reject, ShardsmithError
from shardsmith.corpus.tables import Table

CLEAN = "path\tsentence\tup_votes\tsegment\na.mp3\tNone\t007\t\nb.mp3\tçà et là\t1.50\t\n"
CELLS = [
    {"path": "a.mp3", "sentence": "None", "up_votes": "007", "segment": ""},
    {"path": "b.mp3", "sentence": "çà et là", "up_votes": "1.50", "segment": ""},
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "list.tsv"

    def read(content, encoding=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = Table(path, "list.tsv", ["path", "sentence"], {}, encoding)
        return [row if isinstance(row, Reject) else row.cells for row in table]

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\r\r\n", "\n\t\t\t\n")),
        *(CLEAN.replace("\t", separator) for separator in (",", ";", "|", ", ")),
        CLEAN.rstrip("\n"),
        CLEAN.replace("\t\n", "\n"),
        CLEAN.replace("\n", "\t\t\n"),
        CLEAN + "\x1a",
        "Export of path list, 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace("\t", ";"),
        CLEAN.replace("path\tsentence\tup_votes", " Path \tSENTENCE\tUp Votes"),
        CLEAN.replace("\nb.mp3", "\n\ufeff" + CLEAN.split("\n")[0] + "\nb.mp3"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_however_it_was_saved_the_rows_are_the_same(read, content):
    assert read(content) == CELLS


def test_an_unknown_encoding_is_named_with_its_line(read):
    with pytest.raises(ShardsmithError, match=r"list\.tsv line 3 .*--encoding"):
        read(CLEAN.encode("cp1252"))
    assert read(CLEAN.encode("cp1252"), "cp1252") == CELLS


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"""Go,"" he said."', '"Go," he said.'),
        ('"Go," he said.', '"Go," he said.'),
        ('"Never closed', '"Never closed'),
        ('never opened"', 'never opened"'),
        ('"All of it."', '"All of it."'),
        ('"a\tb"', "a\tb"),
        ('"two\nlines"', "two\nlines"),
        ("a\u2028b\x85c\x0cd", "a\u2028b\x85c\x0cd"),
    ],
)
def test_quotes(read, written, meant):
    rows = read(f'path\tsentence\tn\na\t{written}\t1\nb\tlast"\t2\n')
    assert [row["sentence"] for row in rows] == [meant, 'last"']


def test_a_row_with_too_few_or_many_fields_is_rejected_alone(read):
    first, short, long, last = read(CLEAN.replace("b.mp3", "c.mp3\tcut\t1\nd.mp3\ta\tb\tc\td\nb.mp3"))
    assert [first, last] == CELLS
    assert [short.source, long.source] == ["list.tsv line 3", "list.tsv line 4"]


@pytest.mark.parametrize("last", ["", "Benchmark"])
@pytest.mark.parametrize("odd", ["x\tfirst half\tsecond half\t2\t", "x\t2\ten"])
def test_a_row_whose_columns_have_shifted_is_rejected(read, last, odd):
    usual = f"a\tHello\t2\t{last}\n"
    rows = read(f"path\tsentence\tvotes\tsegment\n{usual}{odd}\n{usual}")
    assert [isinstance(row, Reject) for row in rows] == [False, True, False]


def test_trimmed_rows_keep_their_quotes(read):
    assert read(CLEAN.replace("\t\n", "\n").replace("None", '"Hello"'))[0]["sentence"] == '"Hello"'


def test_a_missing_header_is_explained(read):
    with pytest.raises(ShardsmithError, match="no header that names the columns path and sentence"):
        read("a.mp3\thello\n")


@given(
    st.lists(st.text('ab ",;|\t\n', max_size=12).map(lambda text: f"<{text}>"), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_reads_back(read, sentences, separator, quoting):
    # A cell's line that looks like a whole row is taken for one: that saves the rows after a bare quote.
    sentences = [text.replace(separator, "") if "\n" in text else text for text in sentences]
    file = io.StringIO()
    rows = [["path", "sentence", "n"], *([f"{n}.mp3", text, "1"] for n, text in enumerate(sentences))]
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert [row["sentence"] for row in read(file.getvalue())] == sentences


@given(st.lists(st.text('ab ",', min_size=1, max_size=8).filter(lambda text: '""' not in text), max_size=8))
def test_bare_quotes_never_lose_or_change_a_row(read, sentences):
    lines = ["path\tsentence\tn", *(f"{n}.mp3\t{text}\t1" for n, text in enumerate(sentences))]
    assert [row["sentence"] for row in read("\n".join(lines))] == [text.strip() for text in sentences]


def test_excels_separator_line_is_no_row_of_a_list_without_a_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("sep=|\na|b\n")
    assert [row.cells for row in Table(path, "a.csv", ["1", "2"], {}, None, "1|2")] == [{"1": "a", "2": "b"}]
