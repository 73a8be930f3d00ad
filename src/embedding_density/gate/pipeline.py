"""The internal side of a `Gate`: its specification with its base sets and its classifier, ready to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..data.argument_types import GroupNames
from ..data.read_outputs import read_outputs
from ..errors import InputError
from ..index.base_set import BaseSet
from ..index.index import Source, unwrap
from ..models.fingerprint import Loaded, ModelSource, load_recorded, load_verified
from ..models.model import LoadOptions, Model
from ..process import loaded_once
from .base_set_model import BaseSetModel
from .classifier_check import check_extra_canaries
from .estimate import Estimator
from .evidence import EvidenceBuilder
from .features import FeatureExtractor
from .output_check import check_like_calibration
from .predict import Decider
from .spec import GateSpec
from .spot_check import SpotCheck

HOW_TO_GIVE_OUTPUTS = (
    "Pass `classifier`, `predictions` or an .npz with logits; in Python and over HTTP, logits or probabilities."
)


class Pipeline:
    """The runtime state that predictions, evaluations, drift tests and the server have in common."""

    def __init__(self, spec: GateSpec, base_sets: Sequence[BaseSet], classifier: ModelSource | None = None) -> None:
        self.spec, self.base_sets, self.base_set = spec, base_sets, base_sets[0]
        self._given_classifier = classifier
        models = [BaseSetModel(each, spec.classes, fit) for each, fit in zip(base_sets, spec.bases, strict=True)]
        self.evidence_builder = EvidenceBuilder(models, spec.classes)
        self.estimator = Estimator(spec)
        self.decide = Decider(spec, self.evidence_builder, self.estimator).decide
        self._spot_check = SpotCheck(spec, self.evidence_builder, lambda: self.classifier)

    @property
    def has_classifier(self) -> bool:
        return self._given_classifier is not None or self.spec.classifier is not None

    def warm_up(self) -> None:
        """Load the classifier, the embedders and the search back ends now."""
        classifier = self.classifier if self.has_classifier else None
        for base_set in self.base_sets:
            base_set.warm_up(self.spec.search, classifier if base_set is self.base_set else None)

    def extractor(
        self,
        source: Source,
        outputs: Mapping[str, Any],
        *,
        ids: Any = None,
        groups: GroupNames | None = None,
        batch_size: int | None = None,
        optional: bool = False,
    ) -> FeatureExtractor:
        """Read the items, and make the extractor of their features.

        `outputs` holds the keywords of `read_outputs`. If they give none, the gate's classifier runs; if that cannot,
        it is an error unless outputs are `optional`.
        """
        items, spec = self.base_set.read(unwrap(source)).given(None, ids, groups), self.spec
        given = read_outputs(items, expected=spec.outputs, **outputs)
        can_run = items.contents is not None or (spec.classifier and spec.classifier.modality == "embedding")
        model = self.classifier if given is None and self.has_classifier and can_run else None
        if given is None and model is None and not optional:
            raise InputError(f"The gate needs the classifier's predictions for {items.name}. {HOW_TO_GIVE_OUTPUTS}")
        if given or model:
            check_like_calibration(spec, given)
        names = self._output_names(model)
        return FeatureExtractor(
            self.base_sets, items, given, model, spec.outputs, spec.search, names, batch_size, self._spot_check
        )

    def _output_names(self, model: Model | None) -> list[str] | None:
        """Get the classifier's class names, if its outputs must be matched to the gate's classes by name.

        A classifier that stands in for a table of outputs may list the same classes in another order.
        """
        classes, names = self.spec.classes, model and model.class_names
        if self.spec.classifier or not names or classes.named_by_user:
            return None
        return names if set(classes.header_codes(names).tolist()) >= set(range(len(classes))) else None

    @property
    def classifier(self) -> Model:
        return self.loaded_classifier.model

    @loaded_once
    def loaded_classifier(self) -> Loaded:
        """The classifier, loaded on first use and verified against the gate's record of it, if there is one."""
        record, base_set = self.spec.classifier, self.base_set
        if record is None:
            options = LoadOptions(base_set.modality or "image")
            return load_recorded(self._given_classifier, "classifier", base_set.device, options)
        loaded = load_verified(record, self._given_classifier, "classifier", base_set.device)
        check_extra_canaries(record, loaded.model, base_set)
        return loaded
