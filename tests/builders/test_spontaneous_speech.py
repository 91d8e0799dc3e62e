from support.downloads import rows_of, spontaneous_speech
from support.speech import listed

UNASSIGNED = "eve\td.wav\t500\tPam?\tefallai\tWelsh\tunassigned\neve\te.wav\t500\tPam?\t\tWelsh\t\n"
UNCHECKED_ROWS = [("d", "efallai"), ("e", "not_transcribed")]


def test_unassigned_rows_are_built_when_named(tmp_path):
    files = spontaneous_speech()
    files["ss-corpus-cy.tsv"] += UNASSIGNED + "cut\trow\n"
    assert rows_of("spontaneous_speech", tmp_path, files) == {
        "train": [("a", "ie"), ("", "malformed_row")],
        "validation": [("b", "na [noise]"), ("c", "na")],
    }
    assert rows_of("spontaneous_speech", tmp_path, split="unassigned") == {"unassigned": UNCHECKED_ROWS}
    row = listed("spontaneous_speech", tmp_path)["train"][0]
    assert (row.fields["language"], row.speaker, row.fields["audio"].found) == ("cy", "ann", True)


def test_they_are_train_if_there_are_no_others(tmp_path):
    header = spontaneous_speech()["ss-corpus-cy.tsv"].splitlines(keepends=True)[0]
    files = {"ss-corpus-cy.tsv": header + UNASSIGNED}
    assert rows_of("spontaneous_speech", tmp_path, files) == {"train": UNCHECKED_ROWS}
