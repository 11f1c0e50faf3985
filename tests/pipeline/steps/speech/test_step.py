"""Whisper beside transformers, on speech that espeak-ng makes."""

import io
import json
import shutil
import subprocess
import wave
from difflib import SequenceMatcher
from itertools import product
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job, RejectedRowsError, SpecError
from batchinfer.pipeline.rows import Rows
from batchinfer.pipeline.steps.speech.sound import RATE, spectrogram, windows_of
from batchinfer.pipeline.steps.speech.step import Recordings

from ....jobs.conftest import command
from ..generation.checkpoints import downloaded, transformers

av = pytest.importorskip("av")
pytestmark = pytest.mark.filterwarnings("ignore")
SENTENCES = [
    "Good morning. This is a test of the system, and we hope that you can hear it.",
    "The weather will be cold tomorrow. Please bring a coat, and do not be late.",
    "Thank you very much for your time today.",
]
CODECS = {"wav": "pcm_s24le", "flac": "flac", "mp3": "libmp3lame", "ogg": "libopus", "ipod": "aac"}


@pytest.fixture(scope="module")
def whisper():
    return downloaded("openai/whisper-tiny")


@pytest.fixture(scope="module")
def scoring(whisper):
    job = Job(model={"path": whisper, "audio": {"language": "en"}}, output={"path": "unused", "keep": []})
    return lambda *files: job.score({"audio": list(files)})["text"].to_pylist()


def spoken(text, voice="en-us"):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not on the PATH")
    return decoded(subprocess.check_output(["espeak-ng", "-v", voice, "-s", "140", "--stdout", text]))


def decoded(file):
    return np.concatenate([window.samples for window in windows_of(pa.py_buffer(file), 30 * RATE)])


def encoded(samples, container="wav", codec="pcm_f32le", rate=RATE, layout="mono", first=None):
    with av.open(file := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        for start in range(0, len(samples), 1000):
            frame = av.AudioFrame.from_ndarray(np.float32(samples)[None, start : start + 1000], "flt", "mono")
            frame.rate, frame.pts = RATE, first and first + start
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def oracle(whisper, samples, **options):
    processor = transformers.WhisperProcessor.from_pretrained(whisper)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper)
    tokens = model.generate(processor(samples, sampling_rate=RATE, return_tensors="pt").input_features, **options)[0]
    return processor.tokenizer.decode(tokens, skip_special_tokens=True, output_offsets="return_timestamps" in options)


def likeness(found, expected):
    return SequenceMatcher(None, *(each.lower().split() for each in (found, expected)), autojunk=False).ratio()


@pytest.mark.parametrize(("seconds", "bands"), [(0.01, 80), (3.3, 128), (30, 80)])
def test_the_spectrogram_is_that_of_transformers(seconds, bands):
    samples = np.random.default_rng(0).standard_normal(int(seconds * RATE), np.float32).cumsum() / 1e3
    expected = transformers.WhisperFeatureExtractor(bands)(samples, sampling_rate=RATE).input_features[0]
    np.testing.assert_allclose(spectrogram(samples, 3000, bands).T, expected, atol=1e-3)


def test_clips_are_heard_as_by_transformers(whisper, scoring):
    clips = list(map(spoken, SENTENCES))
    assert scoring(*map(encoded, clips)) == [oracle(whisper, clip, language="en").strip() for clip in clips]


def test_timestamps_and_a_language_that_is_found(whisper):
    clips = [spoken(" ".join(SENTENCES)), spoken("Buenos días. Muchas gracias por venir a nuestra casa hoy.", "es")]
    job = Job(model={"path": whisper, "audio": {"timestamps": True}}, output={"path": "unused", "keep": []})
    for clip, row in zip(clips, job.score({"sound": list(map(encoded, clips))}).to_pylist(), strict=True):
        expected = oracle(whisper, clip, return_timestamps=True)
        assert row["text"] == expected["text"].strip()
        assert [each["text"] for each in row["segments"]] == [each["text"].strip() for each in expected["offsets"]]
        times = np.minimum([each["timestamp"] for each in expected["offsets"]], len(clip) / RATE)
        np.testing.assert_allclose([(each["start"], each["end"]) for each in row["segments"]], times, atol=1e-6)


def test_any_format_rate_and_channels(scoring):
    clip, ways = (
        spoken(SENTENCES[2]),
        [(8000, "7.1"), (96000, "stereo"), (44100, "mono"), (48000, "5.1"), (22050, "stereo")],
    )
    files = [encoded(clip, *form, *way) for form, way in zip(CODECS.items(), ways, strict=True)]
    assert min(likeness(text, SENTENCES[2]) for text in scoring(*files)) > 0.7


def test_a_long_recording_is_heard_whole(whisper):
    people, places = ["mother", "doctor", "teacher", "brother", "friend"], ["market", "station", "garden", "school"]
    said = [f"My {who} went to the {where} at {at + 1}." for at, (who, where) in enumerate(product(people, places))]
    clips = [np.pad(spoken(each), (0, RATE)) for each in said]
    sound = np.concatenate([*clips[:14], np.zeros(70 * RATE), *clips[14:]])
    for timestamps in False, True:
        job = Job(model={"path": whisper, "audio": {"language": "en", "timestamps": timestamps}}, output="unused")
        (row,) = job.score({"audio": [encoded(sound)]}).to_pylist()
        assert likeness(row["text"], " ".join(said)) > 0.7 and row["text"].count("My") == len(said), row["text"]
    starts = [each["start"] for each in row["segments"]]
    assert starts == sorted(starts) and row["segments"][-1]["end"] == pytest.approx(len(sound) / RATE, abs=2)


def test_silence_and_noise_give_no_text(scoring):
    noise, time = np.random.default_rng(0).standard_normal(12 * RATE), np.arange(12 * RATE) / RATE
    click = np.where(np.abs(time - 3) < 0.01, noise, noise / 300) / 9
    sounds = [0 * noise, noise / 1e4, noise / 9, noise.cumsum() / 1e3, np.sin(314 * time) / 5, click, noise[:9]]
    assert scoring(*map(encoded, sounds)) == [""] * len(sounds)


def test_a_damaged_file_rejects_its_row(scoring, tmp_path):
    clip = spoken(SENTENCES[0])
    (tmp_path / "good.wav").write_bytes(good := encoded(clip))
    whole = [encoded(clip, *each, 48000) for each in CODECS.items() if each[0] in ("wav", "flac", "mp3", "ipod")]
    playlist = f"ffconcat version 1.0\nfile '{tmp_path}/good.wav'\n".encode()
    bad = [*(each[: len(each) // 2] for each in whole), b"", b"no sound" * 99, playlist, encoded(clip * np.nan), None]
    with pytest.raises(RejectedRowsError) as raised:
        scoring(good, *bad)
    assert list(raised.value.errors) == list(range(1, len(bad) + 1)) and len(raised.value.table) == 1
    with pytest.raises(RejectedRowsError, match=r"1 of 2 rows.*\n  row 1: .* no such file"):
        scoring(str(tmp_path / "good.wav"), "absent.wav")


def test_a_folder_on_actors_with_no_keys_and_with_drafted_ones(whisper, scoring, tmp_path):
    (tmp_path / "calls").mkdir()
    files = [encoded(spoken(each), "flac", "flac") for each in SENTENCES]
    for at, file in enumerate(files):
        (tmp_path / "calls" / f"{at}.FLAC").write_bytes(file)
    keys = {"input": "calls", "model": whisper, "output": "out", "run": {"address": "local", "workers": 1}}
    (path := tmp_path / "job.yaml").write_text(json.dumps(keys))
    assert command("submit", path).exit_code == 0
    assert pq.read_table(tmp_path / "out").to_pydict() == {
        "path": ["0.FLAC", "1.FLAC", "2.FLAC"],
        "text": scoring(*files),
    }
    path.write_text(command("init", whisper, tmp_path / "calls").stdout)
    assert "int16: " in command("check", path, "--set", "model.tolerance=1e-2").output
    with pytest.raises(SpecError, match="no language 'english'"):
        Job.from_yaml(path, ["model.audio.language=english"]).run()


def test_speech_under_loud_hiss_is_not_taken_for_silence(scoring):
    clip = spoken(SENTENCES[2])
    noise = np.random.default_rng(0).standard_normal(len(clip)) * clip.std()
    assert scoring(encoded(clip + noise)) != [""]


def test_channels_in_opposite_phase_do_not_cancel():
    clip = spoken(SENTENCES[2])
    with wave.open(file := io.BytesIO(), "wb") as output:
        output.setparams((2, 2, RATE, 0, "NONE", ""))
        output.writeframes(np.int16(np.outer(clip, [2**15, -(2**15)])).tobytes())
    np.testing.assert_allclose(np.abs(decoded(file.getvalue())), np.abs(clip), atol=1e-4)


@pytest.mark.parametrize("container", ["flac", "mp3", "ogg"])
def test_a_small_part_that_is_missing_from_a_long_recording_shows(container):
    whole = encoded(np.random.default_rng(0).standard_normal(60 * RATE) / 9, container, CODECS[container])
    start, lost = len(whole) // 2, len(whole) // 40
    with pytest.raises(ValueError, match="cut short"):
        decoded(whole[:-lost] if container == "mp3" else whole[:start] + bytes(lost) + whole[start + lost :])


def test_mp3s_that_are_padded_or_joined_are_whole():
    clip = spoken(SENTENCES[0])
    mono, stereo = (encoded(clip, "mp3", "libmp3lame", *way) for way in [(44100, "mono"), (22050, "stereo")])
    for file, times in (mono + bytes(2000), 1), (mono + mono, 2), (mono + stereo, 2):
        assert len(decoded(file)) == pytest.approx(times * len(clip), abs=RATE / 4)


def test_a_recording_is_not_copied_to_be_heard():
    rows = Rows.numbered(pa.record_batch({"audio": [b"first", b"second"]}))
    with mock.patch("batchinfer.pipeline.steps.speech.step.windows_of", return_value=[]) as heard:
        list(Recordings("audio", "").windows(rows, 1, 30 * RATE))
    content = heard.call_args.args[0]
    assert content == b"second" and content.address == rows.columns[0].buffers()[2].address + len("first")


def test_an_ogg_that_was_taken_from_the_middle_of_a_stream_is_whole():
    assert len(decoded(encoded(np.zeros(RATE), "ogg", "libopus", first=9 * RATE))) == pytest.approx(RATE, rel=0.1)


def test_a_word_in_an_mp3s_tag_is_not_taken_for_its_stated_length():
    """Without one, FFmpeg guesses it from the first frames, whose bit rate is low here."""
    thin, thick = (b"\xff\xfb" + bytes([rate]) + bytes(size - 3) for rate, size in [(0x14, 96), (0xE4, 960)])
    tag = b"ID3\4\0\0\0\0\0\x15TIT2\0\0\0\x0b\0\0\3More Info\0"
    assert len(decoded(tag + 300 * thin + 300 * thick)) == 600 * 1152 // 3
