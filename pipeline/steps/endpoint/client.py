"""Requests to a server. Passing trouble is waited out, a refusal is that of one row, and all else stops the job."""

import asyncio
import json
import os
import random
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

import aiohttp

from ...errors import JobError, SpecError
from .limiter import Limiter

REFUSALS, OVERLOADS, PASSING = (400, 413, 422), (429, 503, 529), (408, 409, 425, 429)
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 20.0
FIRST_CONTACT_SECONDS = 10.0
MOST_QUOTED = 300
TOO_LONG = re.compile(r"500 input (\(\d+ tokens\) )?is too large to process")
"""How llama.cpp refuses to embed a text. Asking again cannot help."""
PLAIN_WORDS = {"a", "an", "and", "be", "for", "in", "is", "it", "not", "of", "or", "than", "the", "this", "to", "too"}
BAD_KEY = re.compile(r"(?i)(valid|incorrect) API key|API key (is )?(not valid|invalid|expired)")
"""Some services say so under the status 400. Any may quote a row that says so."""


class RefusedError(ValueError):
    """The server will not answer this request. Its words may quote the request."""


class _PassingError(Exception):
    def __init__(self, reason: str, pause: float = 0.0) -> None:
        super().__init__(reason)
        self.pause = pause


class Client:
    """It is made and used on one event loop."""

    def __init__(self, url: str, key_variable: str | None, timeout_seconds: float, retry_seconds: float) -> None:
        self._url, self._variable, self._retry_seconds = url.rstrip("/"), key_variable, retry_seconds
        self._key = read_key(key_variable)
        self.limiter, self._has_answered = Limiter(), False
        self.failure: JobError | None = None
        """What stops the job. Nothing is sent after it."""
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=FIRST_CONTACT_SECONDS),
        )

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        failing_since = None
        for attempt in count():
            async with self.limiter.slot() as sent:
                if self.failure:
                    raise self.failure
                try:
                    return await self._attempt(path, body, sent)
                except SpecError as error:
                    self.failure = error
                    raise
                except _PassingError as error:
                    failing_since, trouble = failing_since or time.monotonic(), error
            patience = self._retry_seconds if self._has_answered else min(self._retry_seconds, FIRST_CONTACT_SECONDS)
            if time.monotonic() + trouble.pause - failing_since > patience:
                raise JobError(
                    f"{self._url} is not answering: {trouble}. Gave up, as that lasts over {patience:g} s "
                    "(model.retry_seconds). What is written is kept: submit again to resume."
                )
            await asyncio.sleep(min(FIRST_PAUSE * 2 ** min(attempt, 20), LONGEST_PAUSE) * random.uniform(0.5, 1))

    async def _attempt(self, path: str, body: dict[str, Any], sent: float) -> Any:
        try:
            async with self.session.post(f"{self._url}/{path}", json=body, allow_redirects=False) as response:
                self._has_answered, status, content = True, response.status, await response.read()
        except aiohttp.ClientSSLError as error:
            raise SpecError(f"Cannot trust {self._url}: {error}") from None
        except aiohttp.ConnectionTimeoutError:
            raise _PassingError("it takes no connection") from None
        except TimeoutError:
            self._has_answered = True
            self.limiter.note_overload(sent, 0)
            raise _PassingError("a request took longer than model.timeout_seconds") from None
        except aiohttp.ClientError as error:  # some kinds show the request's headers
            raise _PassingError(self._quoted(getattr(error, "strerror", None) or type(error).__name__)) from None
        if status == 200:
            with suppress(ValueError):
                if _is_broken_off(reply := json.loads(content)):
                    raise _PassingError("it breaks off its answer")
                self.limiter.note_answer()
                return reply
            raise _PassingError("its answer is not JSON")
        said = f"{status} {self._quoted(_message(content))}".strip()
        is_about_the_key = status == 400 and BAD_KEY.search(said) and not BAD_KEY.search(json.dumps(body))
        if (status in REFUSALS and not is_about_the_key) or TOO_LONG.match(said):
            raise RefusedError(said)
        if status in (401, 403) or is_about_the_key:
            advice = (
                f"Check the key in {self._variable}" if self._variable else "Name a key's variable in model.api_key_env"
            )
            raise SpecError(f"{self._url} does not let us in ({status}). {advice}.")
        if (status < 500 and status not in PASSING) or b"insufficient_quota" in content:
            raise SpecError(
                f"{self._url}/{path} answers {said[:MOST_QUOTED]}. Check model.endpoint, model.name and your account."
            )
        pause = _retry_after(response.headers.get("Retry-After", ""))
        if (status in OVERLOADS or pause) and pause <= self._retry_seconds:
            self.limiter.note_overload(sent, pause)
        reason = f"status {status}{without_quotes(said.removeprefix(str(status)), body)}"
        raise _PassingError(reason + f", with a Retry-After of {pause:.0f} s" * (pause >= 1), pause)

    def _quoted(self, text: str) -> str:
        return text.replace(self._key, "...") if self._key else text


def read_key(variable: str | None) -> str:
    """In each process that needs it, so that it is never sent to a worker or stored."""
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not (key and key.isascii() and key.isprintable()):
        raise SpecError("The variable that model.api_key_env names holds no key. Set it wherever a worker runs.")
    return key


def texts_in(body: dict[str, Any]) -> list[str]:
    return body.get("input") or [each["content"] for each in body["messages"]]


def without_quotes(message: str, body: dict[str, Any]) -> str:
    """A reason is stored, and must not show a column that is not kept."""
    words = set(re.findall(r"\w+", " ".join(texts_in(body))))
    pieces = re.split(r"(\w+)", message[:MOST_QUOTED])
    shown = "".join(
        "..." if at % 2 and each in words and each.lower() not in PLAIN_WORDS else each
        for at, each in enumerate(pieces)
    )
    return re.sub(r"\.\.\.(?:\W*\.\.\.)+", "...", shown)


def _is_broken_off(reply: Any) -> bool:
    """A server that is shutting down, or a gateway that has sent its status already, fails with a 200."""
    match reply:
        case {"choices": [{"finish_reason": "abort" | "error"}, *_]} | {"error": {"message": _}}:
            return True
    return False


def _message(content: bytes) -> str:
    with suppress(ValueError, AttributeError, LookupError, TypeError):
        reply = json.loads(content)
        reply = reply[0] if isinstance(reply, list) else reply
        error = reply.get("error") or reply
        return str(error if isinstance(error, str) else error.get("message") or error.get("detail") or "")
    return ""


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0
