"""Subtitle files, from cues of a start, an end and a text."""


def clock(seconds, mark="."):
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{mark}{milliseconds % 1000:03}"


def srt(*cues):
    return "".join(
        f"{number}\n{clock(start, ',')} --> {clock(end, ',')}\n{text}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )


def vtt(*cues, language=None):
    header = "WEBVTT\n" + (f"Language: {language}\n" if language else "")
    return header + "".join(f"\n{clock(start)} --> {clock(end)}\n{text}\n" for start, end, text in cues)


def rolled(lines, *, word_times=True):
    """The cues of YouTube's automatic captions, a second for each line."""
    cues, above = [], " "
    for at, line in enumerate(lines):
        first, *rest = line.split()
        timed = first + "".join(f"<{clock(at + 0.5)}><c> {word}</c>" for word in rest)
        cues += [
            (at, at + 0.99, f"{above}\n{timed if word_times else line}"),
            (at + 0.99, at + 1, f"{line}\n "),
        ]
        above = line
    return cues
