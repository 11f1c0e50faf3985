"""A worker's requests. A process's workers share a client, so that one fills the server while another finishes."""

import asyncio
import json
import re
import threading
import time
import weakref
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...errors import JobError, SpecError
from ...rows import Rows
from ...storage import digest
from ..event_loop import Loop, together
from ..step import Runner, waiting
from .client import Client, RefusedError, texts_in, without_quotes
from .dialogues import Dialogue
from .receipts import Pass, Wallet

SAVING_SECONDS = 0.5
TOKEN_BYTES = 4
USAGE = {"prompt": "prompt_tokens", "generated": "completion_tokens"}


class _Line:
    def __init__(self, *reach: Any) -> None:
        self.loop = Loop()
        self.client: Client = self.loop.run(partial(Client, *reach))
        self.loop.at_end.append(self.client.session.close)
        self.workers, self.renames_limit, self.first_way = 0, False, 0


_LINES, _OPENING = weakref.WeakKeyDictionary[Any, _Line](), threading.Lock()


class Asker(Runner):
    def __init__(self, step: Any, name: str, dialogue: Dialogue, reach: tuple) -> None:
        with _OPENING:
            self._line = _LINES[step] = _LINES.get(step) or _Line(*reach)
            self._line.workers += 1
        self._name, self._dialogue, self._wallet = name, dialogue, Wallet()
        self.tokens = self._tokens = Counter[str]()

    @waiting
    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        brief, line, started = briefs.get("receipts") or Pass(1), self._line, time.perf_counter()
        line.client.limiter.most = max(brief.concurrency * min(line.workers, brief.workers) // brief.workers, 1)
        self._wallet.use(brief)
        questions = list(self._dialogue.questions(rows.columns))
        keys = [each if isinstance(each, ValueError) else digest(json.dumps([self._name, each])) for each in questions]
        new = {key: each for key, each in zip(keys, questions, strict=True) if self._answer(key) is None}
        if new:
            line.client.failure = None if line.workers == 1 else line.client.failure
            line.loop.wait(self._ask_all(list(new.items())))
        self.model_seconds += time.perf_counter() - started
        return self._dialogue.rows(list(map(self._answer, keys)))

    def _answer(self, key: Any) -> Any:
        answer = key if isinstance(key, ValueError) else self._wallet.find(key, self._is_good)
        return ValueError(answer) if isinstance(answer, str) else answer

    def _is_good(self, answer: Any) -> bool:
        return not (isinstance(answer, str) or self._dialogue.rows([answer]).rejected)

    async def _ask_all(self, asked: list[tuple[Any, Any]]) -> None:
        size, line = self._dialogue.at_once, self._line
        groups = [asked[start : start + size] for start in range(0, len(asked), size)]
        work = asyncio.create_task(together(self._ask, groups, line.client.limiter.most))
        try:
            while not work.done():
                await asyncio.wait([work], timeout=SAVING_SECONDS)
                await asyncio.to_thread(self._wallet.save)
                if line.client.failure:
                    raise line.client.failure
            work.result()
        except JobError as error:
            line.client.failure = error
            raise
        finally:
            work.cancel()

    async def _ask(self, asked: list[tuple[Any, Any]]) -> None:
        keys, questions = map(list, zip(*asked, strict=True))
        try:
            answers = await self._answers(questions)
        except RefusedError as error:
            if asked[1:]:
                for each in asked:
                    await self._ask([each])
                return
            answers = [f"the endpoint refused it: {without_quotes(str(error), self._dialogue.bodies(questions)[0])}"]
        for key, answer in zip(keys, answers, strict=True):
            self._wallet.add(key, answer)

    async def _answers(self, questions: list[Any]) -> list[Any]:
        """A way of asking that the server refuses, although it takes the next, is not tried again."""
        *earlier, last = self._dialogue.bodies(questions)
        is_refused = False
        for body in earlier[self._line.first_way :]:
            try:
                if "fault" not in (answers := await self._buy(body, len(questions)))[0]:
                    return answers
            except RefusedError:
                is_refused = True
        answers = await self._buy(last, len(questions))
        self._line.first_way = len(earlier) if is_refused else self._line.first_way
        return answers

    async def _buy(self, body: dict[str, Any], count: int) -> list[Any]:
        reply = await self._post({"model": self._name} | body)
        try:
            answers, usage = self._dialogue.answers(reply), reply.get("usage") or _guessed_usage(body, reply)
            self._tokens.update({kind: int(usage.get(name) or 0) for kind, name in USAGE.items()})
            if len(answers) != count:
                raise ValueError(f"it has {len(answers)} results for {count} rows")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise SpecError(f"The endpoint's answer is not in the form of OpenAI's API ({reason}).") from error
        return answers

    async def _post(self, body: dict[str, Any]) -> Any:
        """Some hosted models take the limit of tokens only under a newer name."""
        line, path = self._line, self._dialogue.path
        if not line.renames_limit:
            try:
                return await line.client.post(path, body)
            except RefusedError as error:
                if not re.search(r"(?i)(unsupported|not supported).*max_completion_tokens", str(error)):
                    raise
                line.renames_limit = True
        return await line.client.post(
            path, {key.replace("max_", "max_completion_"): each for key, each in body.items()}
        )


def _guessed_usage(body: dict[str, Any], reply: Any) -> dict[str, int]:
    """So that a budget holds where a server counts nothing."""
    responses = [each["message"].get("content") or "" for each in reply.get("choices", ())]
    sizes = (len("".join(texts).encode(errors="replace")) for texts in (texts_in(body), responses))
    return {name: -(-size // TOKEN_BYTES) for name, size in zip(USAGE.values(), sizes, strict=True)}
