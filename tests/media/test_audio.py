import io
import struct

import av
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from support.speech import Pipe, encoded, sound_file, tone

from shardsmith import Media, Reject, ShardsmithError
from shardsmith.media import as_flac, audio, decoded
from shardsmith.media.audio import check_audio, decode_audio


def noisy_start(seconds=3, rate=44100):
    """A loud start makes the first frame's bit rate a bad guide to a VBR file's length."""
    samples = tone(seconds, rate)
    samples[: rate // 2] = np.random.default_rng(0).uniform(-0.5, 0.5, rate // 2)
    return samples


def by_ffmpeg(content):
    with av.open(io.BytesIO(content)) as container:
        return np.concatenate([frame.to_ndarray().mean(axis=0) for frame in container.decode(audio=0)])


def reason(content, **options):
    with pytest.raises(Reject, match=r"clip\.x") as caught:
        decode_audio(content, "clip.x", **options)
    return caught.value.reason


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    sound, path = noisy_start(rate=48000), tmp_path_factory.mktemp("audio") / "clip.m4a"
    encoded(sound, 48000, "mp4", "aac", options={"movflags": "faststart"}, file=str(path))
    return {
        "wav": sound_file(sound, 48000),
        "rf64": sound_file(sound, 48000, "RF64"),
        "aiff": sound_file(sound, 48000, "AIFF"),
        "flac": sound_file(sound, 48000, "FLAC"),
        "vorbis": sound_file(sound, 48000, "OGG"),
        "opus": encoded(sound, 48000, "ogg", "libopus"),
        "mp3": encoded(sound, 48000, "mp3", "libmp3lame"),
        "vbr mp3": sound_file(sound, 48000, "MP3", bitrate_mode="VARIABLE"),
        "m4a": encoded(sound, 48000, "mp4", "aac"),
        "streamable m4a": path.read_bytes(),
        "webm": encoded(sound, 48000, "webm", "libopus"),
    }


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (44100, 2), (96000, 6)])
def test_wav_equals_soundfile_mixed_down_and_resampled_by_soxr_hq(subtype, rate, channels):
    content = sound_file(
        np.random.default_rng(0).uniform(-0.9, 0.9, (rate // 4, channels)), rate, "WAV", subtype
    )
    mono = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].mean(axis=1)
    samples, _ = decode_audio(content, "clip", 16000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, soxr.resample(mono, rate, 16000, "HQ"), atol=1e-6)


def test_each_container_decodes_in_full(files):
    for name, content in files.items():
        samples, _ = decode_audio(content, name, 16000)
        assert len(samples) / 16000 == pytest.approx(3, abs=0.03), name
        assert np.abs(np.fft.rfft(samples[16000:32000])).argmax() == 440, name


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_each_container_is_rejected_when_cut(files, share):
    for name, content in files.items():
        assert reason(content[: int(len(content) * share)]) in ("cut_audio", "undecodable_audio"), name


def test_checking_tells_whole_files_from_cut_ones(files):
    for name, content in files.items():
        check_audio(content, name)
        with pytest.raises(Reject):
            check_audio(content[: len(content) // 2], name)


@pytest.mark.parametrize("name", ["wav", "flac", "vorbis", "opus", "mp3", "vbr mp3"])
def test_even_the_last_bytes_are_missed(files, name):
    assert reason(files[name][:-10]) in ("cut_audio", "undecodable_audio")


def test_an_ogg_cut_between_pages_is_rejected(files):
    assert reason(files["vorbis"][: files["vorbis"].rindex(b"OggS")]) == "cut_audio"


@pytest.mark.parametrize(
    ("container", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("webm", "libopus")]
)
def test_a_file_written_to_a_pipe_is_fine(container, codec):
    pipe = Pipe()
    encoded(tone(2, 48000), 48000, container, codec, file=pipe)
    assert len(decode_audio(pipe.content, "clip")[0]) == pytest.approx(96000, abs=960)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_other_programs_placeholders_for_a_wavs_size(size):
    content = sound_file()
    assert len(decode_audio(content[:40] + struct.pack("<I", size) + content[44:], "clip")[0]) == 8000


def test_vbr_mp3_without_a_xing_header_is_decoded_in_full():
    with_header = sound_file(noisy_start(), 44100, "MP3", bitrate_mode="VARIABLE")
    content = with_header[with_header.index(b"\xff\xfb", 200) :]
    assert b"Xing" not in content and len(soundfile.read(io.BytesIO(content))[0]) < 2.5 * 44100
    assert 3 <= len(decode_audio(content, "clip")[0]) / 44100 < 3.1


@settings(max_examples=40)
@given(
    rate=st.sampled_from([8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000]),
    channels=st.integers(1, 2),
    length=st.integers(6000, 30000),
    xing=st.sampled_from("01"),
)
def test_the_mp3_fast_path_equals_ffmpegs_own_demuxing(rate, channels, length, xing):
    samples = np.random.default_rng(length).uniform(-0.3, 0.3, (channels, length)).astype(np.float32)
    content = encoded(samples, rate, "mp3", "libmp3lame", options={"write_xing": xing})
    np.testing.assert_allclose(decode_audio(content, "clip")[0], by_ffmpeg(content), atol=1e-7)


def test_real_clips_equal_ffmpegs_own_demuxing(hindi):
    for path in sorted(hindi.glob("clips/*"))[::10]:
        np.testing.assert_array_equal(
            decode_audio(path.read_bytes(), "clip")[0], by_ffmpeg(path.read_bytes())
        )


def test_cover_art_and_tags_change_nothing(files):
    picture = b"\0image/jpeg\0\3\0" + np.random.default_rng(0).bytes(50_000)
    frame = b"APIC" + struct.pack(">IH", len(picture), 0) + picture
    id3 = b"ID3\3\0\0" + bytes(len(frame) >> shift & 0x7F for shift in (21, 14, 7, 0)) + frame
    for name, tail in [("mp3", b"TAG" + bytes(125)), ("vbr mp3", b"APETAGEX" + picture), ("flac", b"")]:
        tagged = decode_audio(id3 + files[name] + tail, name)[0]
        np.testing.assert_array_equal(tagged, decode_audio(files[name], name)[0])


def test_joined_mp3s_are_decoded_whole_and_a_hole_is_rejected(files):
    assert (
        len(decode_audio(files["mp3"] + encoded(tone(1), 16000, "mp3", "libmp3lame"), "clip", 16000)[0])
        == 64000
    )
    bare = encoded(noisy_start(), 44100, "mp3", "libmp3lame", options={"write_xing": "0"})
    assert reason(bare[:5000] + bytes(2000) + bare[7000:]) == "undecodable_audio"


def test_the_length_limit_is_exact(files):
    assert len(decode_audio(sound_file(tone(30)), "clip", max_seconds=30)[0]) == 480_000
    assert reason(sound_file(tone(30.001)), max_seconds=30) == reason(files["mp3"], max_seconds=2.99)


def test_what_holds_no_sound_is_rejected(tmp_path):
    (tmp_path / "other.wav").write_bytes(sound_file())
    playlist = f"ffconcat version 1.0\nfile other.wav\nfile '{tmp_path}/other.wav'\n".encode()
    for content in [
        b"<html>404</html>",
        bytes(5000),
        playlist,
        sound_file(np.array([0, np.nan]), subtype="FLOAT"),
    ]:
        assert reason(content) == "undecodable_audio"
    assert reason(sound_file(np.array([0, 1e20]), subtype="FLOAT")) == "undecodable_audio"
    assert (
        reason(sound_file(np.zeros(0))) == reason(sound_file(np.zeros(1), 48000), rate=16000) == "empty_media"
    )


def test_a_missing_codec_is_a_failure_and_a_damaged_header_a_reject(files):
    # FFmpeg knows MPEG-H audio, and has no decoder of its own for it.
    unsupported = files["m4a"].replace(b"mp4a", b"mhm1").replace(b"esds", b"free")
    with pytest.raises(ShardsmithError, match="no decoder"):
        decode_audio(unsupported, "clip")
    assert reason(files["wav"][:20] + b"\x99\x99" + files["wav"][22:]) == "undecodable_audio"
    assert {reason(files["m4a"][:-cut]) for cut in range(10, 1000, 7)} == {"cut_audio"}


@pytest.mark.parametrize("name", ["vorbis", "opus"])
def test_an_ogg_that_loses_a_page_is_rejected(files, name):
    damaged = bytearray(files[name])
    damaged[files[name].rindex(b"OggS") - 20] ^= 0xFF
    assert reason(bytes(damaged)) == "cut_audio"


def test_a_cut_shows_behind_leading_junk(files):
    whole = decode_audio(files["mp3"], "clip")[0]
    np.testing.assert_array_equal(decode_audio(b"\r\n" + files["mp3"], "clip")[0], whole)
    assert reason(b"\r\n" + files["mp3"][:9000]) == "cut_audio"


def test_the_padding_of_aac_does_not_count_against_the_limit(files):
    assert len(decode_audio(files["m4a"], "clip", max_seconds=3)[0]) == 3 * 48000


def test_rf64_written_to_a_pipe_is_fine():
    encoded(tone(), 16000, "wav", "pcm_s16le", options={"rf64": "always"}, file=(pipe := Pipe()))
    assert len(decode_audio(pipe.content, "clip")[0]) == 8000


@settings(max_examples=150)
@given(st.data())
def test_damage_gives_sound_or_a_named_outcome_and_never_a_crash(files, data):
    content = bytearray(files[data.draw(st.sampled_from(sorted(files)))])
    at = data.draw(st.integers(0, 300) | st.integers(0, len(content)))
    content[at : at + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    try:
        assert np.isfinite(decode_audio(bytes(content), "clip", 16000, 30)[0]).all()
    except (Reject, ShardsmithError) as outcome:
        assert "clip" in str(outcome)


@pytest.mark.parametrize("rate", [None, 16000])
def test_long_sound_gives_the_samples_and_the_flac_of_short_sound(files, rate, tmp_path, monkeypatch):
    stereo = np.stack([noisy_start(), tone(3, 44100)], 1)
    joined = files["mp3"] + encoded(tone(1, 22050), 22050, "mp3", "libmp3lame")
    for content in [*files.values(), sound_file(stereo, 44100), joined]:
        (path := tmp_path / "clip.x").write_bytes(content)
        samples, own_rate = decode_audio(content, "clip.x", rate)
        with monkeypatch.context() as patch:
            patch.setattr(audio, "_MAX_UNMEASURED_SECONDS", 0.1)
            patch.setattr(audio, "_LONG_SAMPLES_AT_ONCE", 5000)
            patch.setattr(decoded, "_MAX_HELD_BYTES", 0)
            patch.setattr(Media, "_read_content", None)
            clip = Media.at(str(path), "clip.x")
            assert np.array_equal(decoded.samples_of(clip, rate)[0], samples)
            flac, seconds = decoded.flac_of(clip, rate)
        assert (flac.read(), seconds) == (as_flac(samples, own_rate), len(samples) / own_rate)
        assert flac.stored(b"")["path"] == "clip.flac"
