"""Recordings, a row each. They are decoded where they meet the model."""

import pyarrow as pa

from .images import Images


class Recordings(Images):
    name = "audio"
    suffixes = (".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".aif", ".aiff")
    column = pa.field("audio", pa.binary())
