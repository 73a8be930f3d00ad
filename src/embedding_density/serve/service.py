"""The server's working parts: a warmed-up gate, its request queue and its drift monitor."""

from ..gate.drift.monitor import write_state_now
from ..gate.features import FeatureExtractor
from ..gate.gate import Gate, pipeline_of
from ..progress import show_progress
from .batching import Batcher, DecisionRows
from .drift import DriftFeeder
from .metrics import ServerMetrics
from .settings import Settings


class Service:
    """A gate that is ready to answer, with its batcher and its drift feeder. Making one loads the models."""

    def __init__(self, gate: Gate, settings: Settings, server_metrics: ServerMetrics) -> None:
        self._audit_rate, self._metrics = settings.audit_rate, server_metrics
        self.pipeline = pipeline_of(gate)
        show_progress(False)
        monitor = gate.monitor(alpha=settings.alpha, state=settings.state)
        write_state_now(monitor)  # so that a file that cannot be written is noticed now
        gate.warm_up()
        self.drift_feeder = DriftFeeder(monitor)
        self.batcher = Batcher(self._decide, settings.max_queue)

    def _decide(self, extractors: list[FeatureExtractor]) -> DecisionRows:
        """Decide the items of several requests in one pass, and record them for the drift monitor and the metrics."""
        decisions = self.pipeline.decide(FeatureExtractor.concat(extractors), self._audit_rate, keep_features=True)
        self.drift_feeder.hold(decisions)
        self._metrics.batches.observe(len(extractors))
        for reason, items in decisions.reasons().items():
            self._metrics.decisions.labels(reason).inc(items)
        return list(decisions)
