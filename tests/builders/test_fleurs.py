from support.downloads import fleurs, fleurs_line, rows_of
from support.speech import listed, write_files


def test_the_text_is_as_written_and_the_folder_names_the_language(tmp_path, caplog):
    line = "7\t5.wav\t下雨了。\t下 雨 了\t下 | 雨 | 了 |\t8000\tMALE\n"
    write_files(tmp_path, {**fleurs(), "cmn_hans_cn/dev.tsv": line, "cmn_hans_cn/audio/dev/5.wav": None})
    rows = listed("fleurs", tmp_path)["validation"]
    assert [
        (row.key, row.fields["text"], row.fields["language"], row.fields["audio"].found) for row in rows
    ] == [
        ("5", "下雨了。", "cmn_hans_cn", True),
        ("102", "Es schneit", "de_de", True),
        ("103", "Nein", "de_de", False),
    ]
    assert "--text-column 4" in caplog.text and "cmn_hans_cn" in caplog.text


def test_a_short_row_is_rejected_and_quotes_are_kept(tmp_path):
    lines = fleurs_line(1, '"Go," he said') + "12\t2.wav\tcut\n" + fleurs_line(3, 'An " inch')
    assert rows_of("fleurs", tmp_path, {"test.tsv": lines}) == {
        "test": [("1", '"Go," he said'), ("", "malformed_row"), ("3", 'An " inch')]
    }


def test_a_spreadsheet_may_have_saved_it_with_commas(tmp_path):
    files = {"dev.tsv": '12,1.wav,"Go, now.",go now,g o |,"8,000",OTHER\r\n'}
    assert rows_of("fleurs", tmp_path, files) == {"validation": [("1", "Go, now.")]}
