"""A loaded gate with its queue and its monitor."""

from ..gate.features import FeatureExtractor, Features
from ..gate.gate import Gate, pipeline_of
from ..gate.predict import decide
from ..progress import show_progress
from .batching import Batcher, Rows
from .drift import DriftFeeder
from .metrics import Metrics
from .settings import Settings


class Service:
    def __init__(self, gate: Gate, settings: Settings, meters: Metrics) -> None:
        self.gate, self._audit_rate, self._meters = gate, settings.audit_rate, meters
        self.pipeline = pipeline_of(gate)
        show_progress(False)
        monitor = self.gate.monitor(alpha=settings.alpha, state=settings.state)
        monitor.add([])  # so that a state file that cannot be written is noticed now
        self.gate.warm_up()
        self.drift_feeder = DriftFeeder(monitor)
        self.batcher = Batcher(self._decide, settings.max_queue)

    def _decide(self, extractors: list[FeatureExtractor]) -> Rows:
        seen: list[Features] = []
        pipeline = self.pipeline
        decisions = decide(
            pipeline.spec, pipeline.evidence_builder, FeatureExtractor.concat(extractors), self._audit_rate, seen.append
        )
        self.drift_feeder.hold(seen, len(decisions) - sum(map(len, seen)))
        self._meters.batches.observe(len(extractors))
        for reason, items in decisions.reasons().items():
            self._meters.decisions.labels(reason).inc(items)
        return list(decisions)
