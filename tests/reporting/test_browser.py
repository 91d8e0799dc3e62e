"""The page in headless Chromium."""

import pytest
from support.browser import chromium, visit
from support.conversations import chat, picture, save_rows
from support.images import write_tree
from support.needs import need
from support.speech import sound_file, tone
from support.video import write_video

import shardsmith
from shardsmith.reporting.page import write_report

MARKUP = """"'><u id=theirs>{{ 7 * 7 }} &amp; <img src=x.png><script>document.title='ran'</script>"""
FILE_MARKUP = "\"'><u id=theirs><img src=x.png>"
ARABIC = "ما هذا؟ ABC!"


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Markup in every place that a user's text can reach."""
    folder = tmp_path_factory.mktemp("pages")
    write_tree(folder, {"a.png": picture(), "a.wav": sound_file(tone(1.5, 44100), 44100, subtype="FLOAT")})
    write_video(folder / "a.mp4")
    marked = {"messages": [{"role": MARKUP, "content": MARKUP}], "id": MARKUP, "note": MARKUP}
    rows = [
        marked,
        marked,
        chat(f"<image>{ARABIC}", image="a.png", id="arabic"),
        chat("<audio><video>" + "long" * 100 + "\u202e\x00", audio="a.wav", video="a.mp4"),
        chat(image=f"{FILE_MARKUP}.png"),
    ]
    classes = {
        f"{split}/{name}/a.png": picture() for split in ("train", "test") for name in (FILE_MARKUP, "b")
    }
    sources = {"chats": save_rows(folder / "rows.jsonl", rows), "classes": write_tree(folder / "in", classes)}
    for name, source in sources.items():
        shardsmith.build(source, folder / name / FILE_MARKUP, num_proc=1)
    return {name: write_report(folder / name / FILE_MARKUP, folder / f"{name}.html") for name in sources}


def each(browser, selector, expression="one.textContent"):
    return browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(one => {expression})", selector
    )


@pytest.mark.parametrize("name", ["chats", "classes"])
def test_the_page_needs_only_itself_and_markup_stays_text(browser, pages, name):
    requests = visit(browser, pages[name])
    assert [url for url in requests if not url.startswith("data:")] == [pages[name].as_uri()]
    # A request that the page's policy blocked would show here.
    assert browser.get_log("browser") == []
    assert not each(browser, "#theirs, script") and browser.title == f"{FILE_MARKUP}: dataset report"
    assert set(each(browser, "img", "one.naturalWidth > 0 && one.alt > ''")) == {True}
    assert all(each(browser, "a", "document.querySelector(one.getAttribute('href')) !== null"))
    if name == "chats":
        assert MARKUP in each(browser, ".turn .text") and MARKUP in each(browser, ".role")
        assert MARKUP in each(browser, ".card dd") and MARKUP in each(browser, "#copies .text")
        assert FILE_MARKUP in each(browser, ".reject")[0]
    else:
        assert FILE_MARKUP in each(browser, ".label")
        assert FILE_MARKUP in each(browser, ".classes bdi", "one.title")


def test_audio_loads_and_holds_the_stored_sound(browser, pages):
    visit(browser, pages["chats"])
    seconds, pitch = browser.execute_async_script("""
        const [done] = arguments, player = document.querySelector("audio");
        const bytes = Uint8Array.from(atob(player.src.split(",")[1]), letter => letter.charCodeAt());
        player.onerror = () => done([0, 0]);
        player.oncanplaythrough = async () => {
            const sound = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer);
            const second = sound.getChannelData(0).slice(4000, 20000);
            done([player.duration, second.filter((value, at) => value > 0 && second[at - 1] <= 0).length]);
        };
        player.load();
    """)
    assert seconds == pytest.approx(1.5, abs=0.15) and pitch == pytest.approx(440, abs=2)


def test_right_to_left_text_starts_at_the_right(browser, pages):
    visit(browser, pages["chats"])
    place_of_ends = """{
        const box = one.getBoundingClientRect(), range = document.createRange(), text = one.firstChild;
        return [text.data, [0, text.length - 1].map(at => {
            range.setStart(text, at), range.setEnd(text, at + 1);
            return (range.getBoundingClientRect().x - box.x) / box.width;
        })];
    }"""
    places = dict(each(browser, ".turn .text", place_of_ends))
    first, last = places[ARABIC]
    # Set from the left, the closing mark would stand at the right of the Arabic words.
    assert first > 0.9 and last < first - 0.1
    assert places["Yes"][0] < 0.1


@pytest.mark.parametrize("name", ["chats", "classes"])
def test_the_page_fits_a_phone(browser, pages, name):
    visit(browser, pages[name], width=340)
    assert each(browser, "html", "one.scrollWidth <= one.clientWidth") == [True]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(browser, pages, scheme):
    visit(browser, pages["chats"], scheme=scheme)
    ink_and_ground = """{
        let under = one;
        while (getComputedStyle(under).backgroundColor == "rgba(0, 0, 0, 0)") under = under.parentElement;
        return [getComputedStyle(one).color, getComputedStyle(under).backgroundColor];
    }"""
    pairs = [list(map(luminance, pair)) for pair in each(browser, "body *:not(i, audio)", ink_and_ground)]
    assert all((ink > ground) == (scheme == "dark") for ink, ground in pairs)
    # WCAG's level AA.
    assert min((max(pair) + 0.05) / (min(pair) + 0.05) for pair in pairs) >= 4.5


def luminance(colour):
    channels = [int(part) / 255 for part in colour.strip("rgb()").split(",")]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]
