"""From a file's bytes to windows of sound that Whisper can hear, and to their spectrograms."""

import itertools
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

RATE, HOP, SPAN = 16_000, 160, 400
FORMATS = "wav,w64,aiff,caf,flac,mp3,aac,ogg,mov,matroska"
"""Others, such as playlists, can name further files and addresses."""
HEAD_BYTES = 1 << 18
STATED_LENGTH = re.compile(rb"\0(Xing|Info)\0\0\0")  # in the first frame of an MP3
ENDLESS = 0x7F00_0000  # a WAV file that was written to a pipe states such a size
BLOCK = RATE // 10
PAUSE_BLOCKS = 3
QUIETEST, LEAST_SWING = 1e-9, 2.0
"""In the power of a block."""
VOICE = np.array([0.25, -0.25], np.float32).repeat(4)
"""A filter that passes the band of vowels. Rumble does swell, and the hiss above them would hide that they do."""


class Window(NamedTuple):
    start: int
    samples: np.ndarray
    is_part: bool = False
    """Of a longer recording."""
    has_looped: bool = False

    def after(self, cut: int) -> "Window":
        return Window(self.start + cut, self.samples[cut:], self.is_part)

    def trimmed(self) -> "Window":
        """Whisper's first timestamp is within a second, however long the silence before the first word."""
        powers = _powers(self.samples)
        return self.after(max(int((powers > powers.max() / 1e5).argmax()) - PAUSE_BLOCKS, 0) * BLOCK)

    def goes_on_after(self, cut: int) -> bool:
        """Whether half a second is still about as loud as the speech, beyond the half by which a timestamp may err."""
        powers = _powers(self.samples)
        return bool((powers[cut // BLOCK + 5 :] > np.quantile(powers, 0.9) / 10).sum() >= 5)

    def cut(self, first: int, last: int) -> "tuple[Window, Window]":
        """At the quietest moment between these samples, or the last of several."""
        powers = np.convolve(_powers(self.samples[first:last]), np.ones(PAUSE_BLOCKS), "valid")
        at = first + (len(powers) - 1 - int(powers[::-1].argmin())) * BLOCK + PAUSE_BLOCKS * BLOCK // 2
        return self._replace(samples=self.samples[:at]), self.after(at)

    @property
    def is_silent(self) -> bool:
        """Speech swells and fades. Hiss and hum do not, and Whisper would find words in them."""
        powers = _powers(np.convolve(self.samples, VOICE, "valid")) if len(self.samples) > BLOCK else np.zeros(0)
        return len(powers) < 2 or powers.max() < max(QUIETEST, LEAST_SWING * np.quantile(powers, 0.1))


def _powers(samples: np.ndarray) -> np.ndarray:
    return np.square(samples[: len(samples) // BLOCK * BLOCK].reshape(-1, BLOCK)).mean(axis=1)


def windows_of(content: pa.Buffer, most: int) -> Iterator[Window]:
    """Of at most so many samples. Raises ValueError when it comes to any damage."""
    rest = Window(0, np.zeros(0, np.float32))
    for samples in _decoded(content):
        rest = rest._replace(samples=np.concatenate([rest.samples, samples]))
        while len(rest.samples) > most:
            window, rest = rest._replace(is_part=True).cut(most // 2, most)
            yield window
    yield rest


def _decoded(content: pa.Buffer) -> Iterator[np.ndarray]:
    """The mean of its channels, a few seconds at a time."""
    av = import_module("av")

    is_wave = (head := content[:HEAD_BYTES].to_pybytes()).startswith(b"RIFF")
    if is_wave and len(content) < int.from_bytes(head[4:8], "little") < ENDLESS:
        raise ValueError("it is cut short")
    try:
        with av.open(pa.BufferReader(content), "r", options={"format_whitelist": FORMATS}) as file:
            if not file.streams.audio:
                raise ValueError("it has no sound")
            stream, count = file.streams.audio[0], 0
            for samples in _resampled(_frames(file.demux(stream))):
                count += len(samples)
                yield samples
            is_guess = file.format.name in ("mp3", "aac") and not STATED_LENGTH.search(head)
            skipped = (stream.start_time or 0) if file.format.name == "ogg" else 0  # which its duration includes
            stated = 0 if is_guess or is_wave else ((stream.duration or 0) - skipped) * (stream.time_base or 0)
            least = 0.95 * stated if "mov" in file.format.name else stated  # whose track may have gaps by design
    except av.FFmpegError as error:
        raise ValueError(f"it is damaged, or is no WAV, FLAC, MP3, Ogg or M4A ({error.strerror})") from None
    if count / RATE < least - 0.5:
        raise ValueError("it is cut short, or a part of it is missing")


def _frames(packets: Iterator[Any]) -> Iterator[Any]:
    """An MP3 may be padded at its end, or have a tag where two were joined. Any other bad packet is damage."""
    for packet, following in itertools.pairwise(itertools.chain(packets, [None])):
        try:
            yield from packet.decode()
        except import_module("av").InvalidDataError:
            is_last = following is None or not following.size
            if packet.stream.codec.canonical_name != "mp3" or not (is_last or bytes(packet)[:3] in (b"ID3", b"TAG")):
                raise


def _resampled(frames: Iterator[Any]) -> Iterator[np.ndarray]:
    """The rate and the channels may change on the way."""
    for _, run in itertools.groupby(frames, lambda frame: (frame.rate, frame.layout.name, frame.format.name)):
        resampler = import_module("av").AudioResampler("flt", rate=RATE, frame_size=5 * RATE)
        for each in itertools.chain.from_iterable(map(resampler.resample, itertools.chain(run, [None]))):
            channels = each.to_ndarray().reshape(each.samples, -1)
            if not np.abs(channels).max() < 1e15:
                raise ValueError("it has samples that are not finite")
            yield _mixed(channels)


def _mixed(channels: np.ndarray) -> np.ndarray:
    """Their mean, unless they cancel, as where one was wired the wrong way round."""
    mean, powers = channels.mean(axis=1), np.einsum("ij,ij->j", channels, channels)
    return channels[:, powers.argmax()] if np.square(mean * len(powers)).sum() < powers.max() / 10 else mean


def spectrogram(samples: np.ndarray, frames: int, bands: int) -> np.ndarray:
    """[frames, bands], as Whisper was trained on. The sound is filled up with silence."""
    padded = np.pad(np.pad(samples, (0, frames * HOP - len(samples))), SPAN // 2, "reflect")
    heard = np.lib.stride_tricks.sliding_window_view(padded, SPAN)[::HOP][: min(len(samples) // HOP + 3, frames)]
    spectrum = np.fft.rfft(heard * np.hanning(SPAN + 1)[:-1].astype(np.float32))
    levels = np.full((frames, bands), -10, np.float32)
    levels[: len(heard)] = np.log10(np.maximum((spectrum.real**2 + spectrum.imag**2) @ _filters(bands), 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


@cache
def _filters(bands: int) -> np.ndarray:
    """Triangles of equal area, evenly spaced on Slaney's scale, which is linear up to 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges, hertz = (
        np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15))),
        np.fft.rfftfreq(SPAN, 1 / RATE),
    )
    triangles = [np.interp(hertz, edges[at : at + 3], [0, 2 / (edges[at + 2] - edges[at]), 0]) for at in range(bands)]
    return np.array(triangles, np.float32).T
