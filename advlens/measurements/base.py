"""The part of a probe that needs no trainer."""

import inspect
import re
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any

from advlens.errors import CrossFittingRequired, require, require_minimum
from advlens.evaluation import Evaluation
from advlens.results.labels import format_name
from advlens.results.result import Result, append_prefix_label
from advlens.runs.section import Section

_MIN_LARGE_SAMPLE_SIZE = 200
_MAX_NARROW_DIM = 256


class Measurement:
    """Turns an `Evaluation` into a `Result`. `callbacks.Probe` schedules one in a trainer.

    Args:
        samples: The budget of examples. 0 switches the probe off, and null takes all.
        every_n_epochs: How often it runs during `fit`. With 0 it runs only in the final test.
        prefix: Prepended to the names of its results, to distinguish two probes of one class. A probe uses the
            subspace of the subspace probe with its prefix, if there is one.
    """

    id = "Measurement"
    """The key of its report section, on which `compare` joins runs. The default is the name of the subclass."""
    title = ""
    """The heading of its report section. The default is the name of the subclass."""
    resumable = False
    """Whether a resumed run may skip the model calls that an interrupted `measure` finished, and reuse their outputs.
    That is correct unless the calls have side effects, such as a forward hook that collects activations. A subclass
    may add some, so it does not inherit this."""
    supports_cross_fitting = False
    """Whether `measure` scores texts with a fit only through `evaluation.split_folds`, or not at all. Otherwise, if
    the data has no training split and `measure` asks for one, it gets half of the texts to fit on and half to score."""

    def __init_subclass__(cls, adapter: bool = False, **kwargs: Any) -> None:
        """With `adapter`, the subclass is a built-in probe, with the id and description of its first base class."""
        super().__init_subclass__(**kwargs)
        if adapter:
            cls.__doc__ = cls.__bases__[0].__doc__
        elif "id" not in vars(cls):  # an inherited id would collide with the parent's section
            cls.id = cls.__name__
        cls.resumable = vars(cls).get("resumable", adapter)
        if "measure" in vars(cls) and "supports_cross_fitting" not in vars(cls):
            cls.supports_cross_fitting = False

    def __init__(self, samples: int | None = 256, every_n_epochs: int = 1, prefix: str = "") -> None:
        class_name = type(self).__name__
        if samples is not None:
            require_minimum(f"{class_name}: samples", samples, minimum=0)
        require_minimum(f"{class_name}: every_n_epochs", every_n_epochs, minimum=0)
        require(
            re.fullmatch(r"[\w-]*", prefix),
            f"{class_name}: the prefix {prefix!r} may hold only letters, digits, _ and -",
        )
        self.samples = samples
        self.every_n_epochs = every_n_epochs
        self.prefix = prefix

    def measure(self, evaluation: Evaluation) -> Result:
        """Return the measurements. Raise `advlens.NotApplicable` with the reason if there is nothing to measure."""
        raise NotImplementedError(f"{type(self).__name__} must define measure(self, evaluation)")

    def compute_result(self, view: Evaluation) -> Result:
        """Call `measure` on the `view` from `create_view`, and return its result under this probe's `prefix`."""
        try:
            result = self._measure_checked(view)
        except CrossFittingRequired:
            half = view.split_in_half()
            result = self._measure_checked(half)
            note = (
                f"The data has no training split, so this probe could score {len(half.held_out):,} of the "
                f"{len(view.held_out):,} texts, and fit on the others."
            )
            result = replace(result, notes=[*result.notes, note])
        if view.held_out.labels_are_predictions:
            result = _label_accuracies(result, view.held_out.metric_name)
        if not self.prefix:
            return result
        return replace(result.add_prefix(self.prefix), subspace=None)  # subspace.safetensors has no prefix

    def _measure_checked(self, evaluation: Evaluation) -> Result:
        with evaluation.model.frozen():
            result = self.measure(evaluation)
        require(isinstance(result, Result), f"measure returned {type(result).__name__}, not an advlens.Result")
        return result

    def configure(self, evaluation: Evaluation) -> None:
        """Set the attributes of `evaluation` that probes with this prefix share. Without a prefix, all share them."""

    def check(self, evaluation: Evaluation) -> None:
        """Raise `advlens.InputError`, before any training, if an option does not suit the model or the data."""

    def create_view(self, shared: Evaluation, callbacks: Iterable[object]) -> Evaluation:
        """Return a copy of `shared` as the probes among `callbacks` configure it for this one. The cache is shared."""
        evaluation = copy(shared)
        evaluation.fits_held_out = self.supports_cross_fitting
        probes = [other for other in callbacks if isinstance(other, Measurement) and other.prefix in {"", self.prefix}]
        for probe in sorted(probes, key=lambda probe: probe.prefix):
            probe.configure(evaluation)
        return evaluation

    @property
    def key(self) -> str:
        """Names this probe among a trainer's callbacks, in checkpoints and in error messages."""
        return self.prefix + type(self).__name__

    def create_heading(self) -> Section:
        """Return the title, description and id of the probe's report section."""
        title = append_prefix_label(self.title, self.prefix) if self.title else self.key
        description = inspect.cleandoc(type(self).__doc__ or "").partition("\n\n")[0].replace("\n", " ")
        return Section(title, description, id=self.prefix + self.id)


def _label_accuracies(result: Result, metric_name: str) -> Result:
    """Make the report say `metric_name` for "accuracy" in the names of scalars and columns. The names stay."""
    names = list(result.scalars)
    for table in result.tables.values():
        names.extend(map(str, table.columns))
    labels = dict(result.labels)
    for name in names:
        label = format_name(name, result.labels)
        if "accuracy" in label:
            labels[name] = label.replace("accuracy", metric_name)
    return replace(result, labels=labels)


def has_reduced_defaults(evaluation: Evaluation, samples: int | None) -> bool:
    """Return whether to omit costly details: the model is wide, and the texts are too few to resolve them."""
    is_small_sample = min(samples or len(evaluation.held_out), len(evaluation.held_out)) < _MIN_LARGE_SAMPLE_SIZE
    return is_small_sample and evaluation.model.table.shape[1] > _MAX_NARROW_DIM


def check_probes(callbacks: Iterable[object], evaluation: Evaluation) -> None:
    """Raise `InputError` if two probes among `callbacks` share an id, or one's options do not suit `evaluation`."""
    probes = [callback for callback in callbacks if isinstance(callback, Measurement)]
    ids = [probe.prefix + probe.id for probe in probes]
    for probe, probe_id in zip(probes, ids, strict=True):
        require(ids.count(probe_id) == 1, f"there are two probes {probe.key}: give one of them a `prefix`")
        if probe.samples != 0:
            probe.check(probe.create_view(evaluation, probes))
