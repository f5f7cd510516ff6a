"""Which probes supply the metrics that `ModelCheckpoint` and `EarlyStopping` monitor."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from lightning.pytorch import Trainer

from callbacks.module_adapter import get_probed_module


@dataclass
class MonitoredMetrics:
    """The monitored validation metrics that the module does not log itself.

    A probe does not declare its scalars, so each one runs once, in order, until every metric has a supplier.

    Attributes:
        names: The metrics, with their `val/` prefix.
        names_by_probe: For the key of each probe that has run, the metrics that it supplies.
    """

    names: set[str]
    names_by_probe: dict[str, set[str]] = field(default_factory=dict)

    def needs_probe(self, probe_key: str) -> bool:
        """Return whether the probe supplies a monitored metric, or may supply one that has no supplier yet."""
        if probe_key in self.names_by_probe:
            return bool(self.names_by_probe[probe_key])
        return bool(self.names.difference(*self.names_by_probe.values()))

    def register_probe(self, probe_key: str, metric_names: Iterable[str]) -> set[str]:
        """Record that the probe returned `metric_names`. Return the monitored metrics that it has ever returned."""
        supplied_names = self.names_by_probe.setdefault(probe_key, set())
        supplied_names |= self.names.intersection(metric_names)
        return supplied_names


_monitored_metrics: WeakKeyDictionary[Trainer, MonitoredMetrics] = WeakKeyDictionary()


def get_monitored_metrics(trainer: Any) -> MonitoredMetrics:
    """Return the record that all probes of `trainer` share."""
    if trainer not in _monitored_metrics:
        names = set()
        for callback in [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]:
            name = getattr(callback, "monitor", None) or ""
            if name.startswith("val/") and name.removeprefix("val/") not in get_probed_module(trainer).SCORES:
                names.add(name)
        _monitored_metrics[trainer] = MonitoredMetrics(names)
    return _monitored_metrics[trainer]
