"""Requests that arrive together are ranked together. None waits for a batch to fill."""

import asyncio
import time
from collections import deque
from itertools import groupby
from typing import NamedTuple

from nextitem.core.results import Recommendations
from nextitem.recommender import Question, Recommender

_BATCH = 64
_KINDS = 8  # each set of rules is a pass of the model, and a batch of many would overrun its turn
_TURN_SECONDS = 0.03  # after which the sockets are read again, so that a full queue is noticed


class _Waiting(NamedTuple):
    model: Recommender
    question: Question
    answer: asyncio.Future[Recommendations]


class Batcher:
    """Ranks on the event loop itself: handing over to a thread costs more than a small model takes."""

    def __init__(self) -> None:
        self._queue: deque[_Waiting] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def ask(self, model: Recommender, question: Question) -> asyncio.Future[Recommendations]:
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._work)
        self._queue.append(_Waiting(model, question, loop.create_future()))
        return self._queue[-1].answer

    def _work(self) -> None:
        until = time.perf_counter() + _TURN_SECONDS
        while self._queue and time.perf_counter() < until:
            batch: list[_Waiting] = []
            kinds: set[object] = set()
            while self._queue and len(batch) < _BATCH and len(kinds) < _KINDS:
                batch.append(self._queue.popleft())
                kinds.add((batch[-1].question.k, batch[-1].question.rules))
            for _, alike in groupby(batch, key=lambda waiting: waiting.model):
                _answer([waiting for waiting in alike if not waiting.answer.cancelled()])
        if self._queue:
            asyncio.get_running_loop().call_soon(self._work)


def _answer(batch: list[_Waiting]) -> None:
    try:
        answers = batch[0].model.answer([waiting.question for waiting in batch]) if batch else []
    except Exception as error:
        if len(batch) == 1:
            batch[0].answer.set_exception(error)
        else:  # only the request that caused it should fail
            for waiting in batch:
                _answer([waiting])
        return
    for waiting, answer in zip(batch, answers, strict=True):
        waiting.answer.set_result(answer)
