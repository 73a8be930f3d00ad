"""The Prometheus metrics that /metrics reports."""

import math
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ..gate.decisions import REASONS

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class ServerMetrics:
    """The server's counters, histograms and gauges, in a registry of their own."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        ours: dict[str, Any] = {"namespace": "embedding_density", "registry": self._registry}
        self.decisions = Counter("decisions", "Items decided, by reason.", ["reason"], **ours)
        self.requests = Counter("requests", "Requests to /predict, by status.", ["status"], **ours)
        self.latency = Histogram(
            "request_seconds", "Of answered requests to /predict.", buckets=_LATENCY_BUCKETS, **ours
        )
        self.batches = Histogram("batch_requests", "Requests in a batch.", buckets=(1, 2, 4, 8, 16, 32), **ours)
        self._gauges = {
            "queue_depth": Gauge("queue_depth", "Requests that wait for the gate.", **ours),
            "drifted": Gauge("drifted", "1 from the monitor's alarm until its reset.", **ours),
            "p_value": Gauge("drift_p_value", "The monitor's p-value.", **ours),
            "stream_items": Gauge("drift_items", "Groups that the monitor has counted since its reset.", **ours),
            "estimated_accuracy": Gauge("estimated_accuracy", "Of the classifier, on the latest items.", **ours),
            "estimated_error": Gauge("estimated_error", "Among the latest accepted items.", **ours),
        }
        for reason in REASONS:
            self.decisions.labels(reason)

    def render(self, current: dict[str, Any]) -> bytes:
        """Set the gauges from `current`, and return all metrics in Prometheus's text format."""
        for name, gauge in self._gauges.items():
            gauge.set(math.nan if current[name] is None else current[name])
        return generate_latest(self._registry)
