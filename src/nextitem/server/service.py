"""What a worker does for a request, apart from speaking HTTP."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from nextitem.core.errors import NextItemError
from nextitem.core.request import microseconds_of
from nextitem.core.results import Recommendations
from nextitem.core.sessions import MICROSECONDS_A_DAY
from nextitem.recommender import Question
from nextitem.server import journal, metrics
from nextitem.server.batching import Batcher
from nextitem.server.event_log import EventLog
from nextitem.server.events import Event, merged, of_user
from nextitem.server.options import ServeOptions
from nextitem.server.refusal import RefusalError
from nextitem.server.schemas import Listing, Posted, Recommend
from nextitem.server.served import Served
from nextitem.server.stores import Store, StoreError

_STORE_THREADS = 8
_PAUSE_SECONDS = 1.0  # for which a store that failed is left alone, so that requests do not queue behind its timeouts


class Call(NamedTuple):
    served: Served  # one model answers the whole request, even if another is loaded meanwhile
    id: str


class Service:
    def __init__(self, served: Served, options: ServeOptions, store: Store, log: EventLog | None) -> None:
        self.served, self.options, self._store, self._log = served, options, store, log
        self._batcher, self._threads = Batcher(), ThreadPoolExecutor(_STORE_THREADS)
        self._storing, self._store_rests_until, self._log_failed_at = 0, 0.0, -60.0

    @property
    def is_full(self) -> bool:
        return len(self._batcher) >= self.options.queue_depth

    async def recommend(self, call: Call, bodies: list[Recommend]) -> list[Recommendations]:
        asked = [await self._question(call.served, body) for body in bodies]
        answers = await self._answer(call, [question for question, _ in asked])
        for body, (_, user), answer in zip(bodies, asked, answers, strict=True):
            self._note_shown(call, body.session_id, user, answer)
        return answers

    async def similar(self, call: Call, item: object, body: Listing) -> Recommendations:
        model = call.served.model
        question = model.question([item], body.k, model.rules(True, body), explain=_explained(call.served, body))
        [answer] = await self._answer(call, [question])
        self._note_shown(call, None, None, answer)
        return answer

    async def _question(self, served: Served, body: Recommend) -> tuple[Question, str | None]:
        items: Any = body.items or []
        user, types, times = body.user, body.event_types, body.times
        if body.items is None and body.session_id is not None:
            if types is not None or times is not None:
                raise NextItemError("event_types and times go with items. For a kept session, post them as events.")
            user, events = of_user(await self._stored(self._store.read, body.session_id), user)
            if events and not served.has_forgotten(user):
                items, types = [event.item for event in events], [event.event_type for event in events]
                types = types if any(types) else None
                times = [event.iso_time for event in events] if all(event.dated for event in events) else None
        rules = served.model.rules(body.exclude_seen, body)
        return served.model.question(items, body.k, rules, user, types, times, _explained(served, body)), user

    async def _answer(self, call: Call, questions: list[Question]) -> list[Recommendations]:
        waiting = [self._batcher.ask(call.served.model, question) for question in questions]
        answers = [await answer for answer in waiting]
        metrics.LISTS.inc(len(answers))
        metrics.ITEMS.inc(sum(len(question.session.items) for question in questions))
        for answer in answers:
            if answer.fallback:
                metrics.FALLBACKS.inc()
            if answer.unknown:
                metrics.UNKNOWN_ITEMS.inc(len(answer.unknown))
        return answers

    def _note_shown(self, call: Call, session_id: str | None, user: str | None, answer: Recommendations) -> None:
        if self._log is not None and not self.served.has_forgotten(user):
            try:
                self._log.add_shown(call.id, call.served.version, session_id, user, answer)
            except OSError as error:  # a full disk must not take the recommendations down
                self._note_log_failure(error)

    def _note_log_failure(self, error: OSError) -> None:
        metrics.FAILURES.labels("log").inc()
        if time.monotonic() > self._log_failed_at + 60:
            self._log_failed_at = time.monotonic()
            journal.error("Cannot write to the log folder.", cause=str(error))

    async def record(self, call: Call, posted: list[Posted]) -> dict[str, int]:
        now, by_session = time.time_ns() // 1000, dict[str, list[Event]]()
        for each in posted:
            moment = now if each.time is None else microseconds_of(each.time, None)
            if not 0 <= moment <= now + MICROSECONDS_A_DAY:
                raise NextItemError("An event's time is before 1970 or over a day ahead. Check the caller's clock.")
            if not call.served.has_forgotten(each.user):
                facts = each.item_id, each.user, each.event_type, moment, each.time is not None
                by_session.setdefault(each.session_id, []).append(Event(*facts, each.position, each.event_id))
        accepted, offered = 0, sum(map(len, by_session.values()))
        for session_id, events in by_session.items():
            accepted += await self._stored(self._keep, session_id, events)
        counts = {"accepted": accepted, "duplicates": offered - accepted, "ignored": len(posted) - offered}
        for outcome, count in counts.items():
            if count:
                metrics.EVENTS.labels(outcome).inc(count)
        return counts

    def _keep(self, session_id: str, incoming: list[Event]) -> int:
        """The log comes first. The other way round, a retry after a crash would pass for a duplicate, and be lost."""
        with self._store.locked(session_id):
            events, new = merged(self._store.read(session_id), incoming)
            if new and self._log is not None:
                try:
                    self._log.add_events(session_id, new)
                except OSError as error:
                    self._note_log_failure(error)
                    raise RefusalError(503, "The event log cannot be written. Send the events again later.") from None
            if new:
                self._store.write(session_id, events)
        return len(new)

    async def _stored[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        def attempt() -> Result:
            if time.monotonic() >= self._store_rests_until:
                try:
                    return work(*arguments)
                except StoreError as error:
                    self._store_rests_until = time.monotonic() + _PAUSE_SECONDS
                    metrics.FAILURES.labels("session store").inc()
                    journal.error(str(error))
            raise _store_is_down()

        if not self._store.is_remote:
            return attempt()
        if self._storing >= self.options.queue_depth:
            raise _store_is_down()
        self._storing += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, attempt)
        finally:
            self._storing -= 1


def _store_is_down() -> RefusalError:
    return RefusalError(503, "The session store is not answering. Try again, or send the session's items yourself.")


def _explained(served: Served, body: Listing) -> bool:
    if body.explain and not served.model.ranker.scorer.explains:
        raise NextItemError(f"{served.model.training.model} cannot explain its answers. Leave explain out.")
    return body.explain
