"""Recordings as text, with Whisper on our own decoder."""

from .step import SpeechOptions
