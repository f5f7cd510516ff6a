"""Probes, and the logging of their results."""

from callbacks.built_in import (
    AccuracyProbe,
    AgreementProbe,
    AttributionProbe,
    DirectionsProbe,
    ErasureProbe,
    GroupProbe,
    LayerProbe,
    PairEnergyProbe,
    ProjectionProbe,
    RobustnessProbe,
    SeatProbe,
    SubspaceProbe,
    SwapProbe,
    SynonymProbe,
    TemplateProbe,
    WeatProbe,
    WordAttackProbe,
)
from callbacks.probe import Probe
from callbacks.run_recorder import RunRecorder

BUILT_IN: dict[str, type[Probe]] = {
    "accuracy": AccuracyProbe,
    "robustness": RobustnessProbe,
    "attribution": AttributionProbe,
    "layers": LayerProbe,
    "subspace": SubspaceProbe,
    "agreement": AgreementProbe,
    "projection": ProjectionProbe,
    "directions": DirectionsProbe,
    "pair_energy": PairEnergyProbe,
    "synonyms": SynonymProbe,
    "groups": GroupProbe,
    "templates": TemplateProbe,
    "swaps": SwapProbe,
    "erasure": ErasureProbe,
    "weat": WeatProbe,
    "seat": SeatProbe,
}
"""The probes of every run, under the names of their options: `--probes.<name>.samples`."""

__all__ = [
    "AccuracyProbe",
    "AgreementProbe",
    "AttributionProbe",
    "DirectionsProbe",
    "ErasureProbe",
    "GroupProbe",
    "LayerProbe",
    "PairEnergyProbe",
    "Probe",
    "ProjectionProbe",
    "RobustnessProbe",
    "RunRecorder",
    "SeatProbe",
    "SubspaceProbe",
    "SwapProbe",
    "SynonymProbe",
    "TemplateProbe",
    "WeatProbe",
    "WordAttackProbe",
]
