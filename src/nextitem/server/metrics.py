"""Prometheus metrics, summed over the workers through the files in PROMETHEUS_MULTIPROC_DIR."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from nextitem.server.served import Served

_SECONDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.007, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

REQUESTS = Counter("nextitem_requests", "Requests answered.", ["path", "status"], registry=None)
LATENCY = Histogram("nextitem_request_seconds", "Time to answer.", ["path"], buckets=_SECONDS, registry=None)
LISTS = Counter("nextitem_recommendations", "Lists given.", registry=None)
FALLBACKS = Counter("nextitem_fallbacks", "Lists that held only popular items.", registry=None)
ITEMS = Counter("nextitem_request_items", "Items in the sessions asked about.", registry=None)
UNKNOWN_ITEMS = Counter("nextitem_unknown_items", "Distinct items of a session that the model lacks.", registry=None)
EVENTS = Counter("nextitem_events", "Events posted.", ["outcome"], registry=None)
RELOADS = Counter("nextitem_reloads", "Changes of the model or catalogue file.", ["outcome"], registry=None)
FAILURES = Counter("nextitem_failures", "Failures of the session store, the logs or a worker.", ["part"], registry=None)


class _Report(MultiProcessCollector):
    def __init__(self, registry: CollectorRegistry, served: Served) -> None:
        self._served = served
        super().__init__(registry)

    def collect(self) -> Iterator[Metric]:
        yield from super().collect()
        served, now = self._served, time.time()
        training = served.model.training
        yield InfoMetricFamily(
            "nextitem_model", "What is served.", {"model": training.model, "version": served.version}
        )
        yield GaugeMetricFamily("nextitem_model_age_seconds", "Since its file was written.", now - served.written)
        if training.trained_until is not None:
            age = now - training.trained_until / 1e6
            yield GaugeMetricFamily("nextitem_newest_event_age_seconds", "Since the newest event learned.", age)


def report(served: Served) -> bytes:
    registry = CollectorRegistry()
    _Report(registry, served)
    return generate_latest(registry)
