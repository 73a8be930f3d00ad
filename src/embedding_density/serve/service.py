"""The server's working parts: a warmed-up gate, its request queue, its drift monitor and its log."""

from collections.abc import Sequence
from dataclasses import replace

from ..data.contents import Content
from ..data.images.decode import describe_error
from ..data.tables.decision_log import DecisionLog
from ..errors import InputError, warn
from ..gate.drift.monitor import write_state_now
from ..gate.features import FeatureExtractor
from ..gate.gate import Gate, pipeline_of
from ..progress import show_progress
from .batching import Batcher, DecisionRows
from .drift import DriftFeeder
from .metrics import ServerMetrics
from .settings import Settings
from .traffic import Traffic


class Service:
    """A gate that is ready to answer, with its batcher and its drift feeder. Making one loads the models."""

    def __init__(self, gate: Gate, settings: Settings, server_metrics: ServerMetrics) -> None:
        self._audit_rate, self._metrics = settings.audit_rate, server_metrics
        self.pipeline = pipeline_of(gate)
        show_progress(False)
        self.traffic, self.log = Traffic(), settings.log and DecisionLog(settings.log, settings.log_megabytes * 10**6)
        self.log_problem: str | None = None
        monitor = gate.monitor(alpha=settings.alpha, state=settings.state)
        write_state_now(monitor)  # so that a file that cannot be written is noticed now
        gate.warm_up()
        self.drift_feeder = DriftFeeder(monitor)
        self.batcher = Batcher(self._decide, settings.max_queue)

    def _decide(self, extractors: list[FeatureExtractor], is_trial: bool) -> DecisionRows:
        """Decide the items of several requests in one pass and, unless they are only tried out, record them."""
        decisions = self.pipeline.decide(FeatureExtractor.concat(extractors), self._audit_rate, keep_features=True)
        # The callers have their texts already.
        contents, decisions = decisions.contents, replace(decisions, contents=None, content_column=None)
        rows = list(decisions)
        if not is_trial:
            self.drift_feeder.hold(decisions)
            self.traffic.add(reasons := decisions.reasons())
            self._metrics.batches.observe(len(extractors))
            for reason, items in reasons.items():
                self._metrics.decisions.labels(reason).inc(items)
            self._append_to_log(rows, contents or [None] * len(rows))
        return rows

    def _append_to_log(self, rows: DecisionRows, contents: Sequence[Content | None]) -> None:
        """Log decisions, if there is a log. A failure is reported, and is no reason to stop deciding."""
        try:
            if self.log:
                self.log.append(rows, contents)
            self.log_problem = None
        except (OSError, InputError) as error:
            problem = f"Cannot write {self.log and self.log.folder}: {describe_error(error)}."
            if not self.log_problem:
                warn(f"The log is missing items. {problem}")
            self.log_problem = problem
