"""/metrics. Figures are read when they are asked for, so a turn pays nothing for them."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, Metric, generate_latest
from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from hub.config.live import Config
from hub.services.core import actor_of
from hub.turns.turn import Workshop
from hub.watching.readiness import Readiness
from storage import tokens, watching
from storage.database import Unavailable
from storage.tables.core import outbox, turns

WINDOW_SECONDS = 300
QUANTILES = (0.5, 0.9, 0.99, 1.0)
STATES = ("starting", "up", "down", "failed")


@dataclass
class _Scrape:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


async def respond(shop: Workshop, config: Config, readiness: Readiness, request: Request) -> Response:
    try:
        if not await _may_read(shop, config, request):
            text = "Send metrics.token, or an API token of the owner's, as `Authorization: Bearer`.\n"
            return PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})
    except Unavailable:
        return PlainTextResponse("The database is unavailable, so only metrics.token can be checked.\n", 503)
    obstacles, links = await readiness.obstacles(), shop.links.chats
    states = {(link.name, state): link.state == state for link in links for state in (*STATES, link.state)}
    families = [
        *PROCESS_COLLECTOR.collect(),
        _family("ready", "Whether this process is ready.", "", {(): not obstacles}),
        _family("tasks", "The asyncio tasks of this process.", "", {(): len(asyncio.all_tasks())}),
        _family("channel_state", "1 for each channel's state, as this process sees it.", "channel state", states),
    ]
    for figures in (_queues, _turns, _deliveries, _spending) if "database" not in obstacles else ():
        with suppress(Unavailable):
            families += await shop.db.read(lambda db, read: [*read(db)], figures)
    return Response(generate_latest(_Scrape(families)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _may_read(shop: Workshop, config: Config, request: Request) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (given := given.strip()):
        return False
    if (own := config.settings.metrics.token) and secrets.compare_digest(
        given.encode("latin-1"), own.get_secret_value().strip().encode()
    ):
        return True

    def is_owners(db: Connection) -> bool:  # the figures cover every workspace
        live = tokens.find(db, "api", given)
        return bool(live and (actor := actor_of(db, config, live.own_id)) and actor.owner)

    return await shop.db.read(is_owners)


def _family(name: str, meaning: str, labels: str, values: Mapping[Any, float], kind: str = "gauge") -> Metric:
    family = Metric(f"hubbub_{name}", meaning, kind)
    for key, value in values.items():
        named = dict(zip(labels.split(), key, strict=True))
        family.add_sample(family.name + "_total" * (kind == "counter"), named, value)
    return family


def _spread(name: str, meaning: str, seconds: Sequence[float]) -> Metric:
    ordered = sorted(seconds)
    values = {(str(q),): ordered[min(int(q * len(ordered)), len(ordered) - 1)] for q in QUANTILES if ordered}
    return _family(name, meaning, "quantile", values, "summary")


def _rates(events: Iterable[tuple[str, ...]], since: float) -> dict[tuple[str, ...], float]:
    seconds = time.time() - since
    return {key: count / seconds for key, count in Counter(events).items()}


def _queues(db: Connection) -> Iterator[Metric]:
    queues = watching.backlogs(db).items()
    yield _family("queue_depth", "What each queue holds.", "queue", {(name,): q.depth for name, q in queues})
    yield _family("queue_age_seconds", "The age of its oldest.", "queue", {(name,): q.age for name, q in queues})


def _turns(db: Connection) -> Iterator[Metric]:
    since = watching.covered_since(db, turns.c.started_at, time.time() - WINDOW_SECONDS)
    ended = watching.ended_turns(db, since)
    rates = {("answered",): 0.0} | _rates(((state,) for state, *_ in ended), since)
    yield _family("turns_per_second", "Recent turns, by how they ended.", "ending", rates)
    waits = [wait for _, wait, _ in ended if wait is not None]
    yield _spread("wait_seconds", "From storing a message to the start of its turn.", waits)
    yield _spread("turn_seconds", "From a turn's start to its end.", [seconds for *_, seconds in ended])


def _deliveries(db: Connection) -> Iterator[Metric]:
    since = watching.covered_since(db, outbox.c.created_at, time.time() - WINDOW_SECONDS)
    ended = watching.ended_deliveries(db, since)
    outcomes = (
        (channel, "dead" if state != "sent" else "maybe_doubled" if doubled else "sent")
        for channel, state, doubled, _ in ended
    )
    yield _family("deliveries_per_second", "Recent deliveries.", "channel outcome", _rates(outcomes, since))
    took = [seconds for _, state, _, seconds in ended if state == "sent"]
    yield _spread("delivery_seconds", "From queueing a message to the platform's receipt.", took)


def _spending(db: Connection) -> Iterator[Metric]:
    spent = watching.spent(db)
    yield _family("tokens", "Tokens that models read and wrote.", "", {(): sum(row[1] for row in spent)}, "counter")
    costs = {(currency,): cost for currency, _, cost in spent if currency}
    yield _family("cost", "What they cost, where a price is known.", "currency", costs, "counter")
