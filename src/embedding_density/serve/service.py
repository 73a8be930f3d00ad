"""A loaded gate with its queue and its monitor."""

from ..gate.decisions import decide
from ..gate.gate import Gate
from ..gate.observing import Observed, Observer
from .batching import Batcher, Rows
from .metering import Meters
from .settings import Settings
from .watcher import Watcher


class Service:
    def __init__(self, gate: Gate, settings: Settings, meters: Meters) -> None:
        self.gate, self._audit_rate, self._meters = gate, settings.audit_rate, meters
        monitor = self.gate.monitor(alpha=settings.alpha, state=settings.state)
        monitor.add([])  # so that a state file that cannot be written is noticed now
        self.gate.warm_up()
        self.watcher = Watcher(monitor)
        self.batcher = Batcher(self._decide, settings.max_queue)

    def _decide(self, observers: list[Observer]) -> Rows:
        seen: list[Observed] = []
        gate = self.gate
        decisions = decide(gate.spec, gate.interpreter, Observer.of_all(observers), self._audit_rate, seen.append)
        self.watcher.hold(seen, len(decisions) - sum(map(len, seen)))
        self._meters.batches.observe(len(observers))
        for reason, items in decisions.reasons().items():
            self._meters.decisions.labels(reason).inc(items)
        return list(decisions)
