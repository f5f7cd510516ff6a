"""The measurements of every run and of every audit."""

from advlens.measurements.accuracy import AccuracyMeasurement
from advlens.measurements.agreement import AgreementMeasurement
from advlens.measurements.attribution import AttributionMeasurement
from advlens.measurements.base import Measurement
from advlens.measurements.directions import DirectionsMeasurement
from advlens.measurements.erasure import ErasureMeasurement
from advlens.measurements.groups import GroupMeasurement
from advlens.measurements.layers import LayerMeasurement
from advlens.measurements.pair_energy import PairEnergyMeasurement
from advlens.measurements.projection import ProjectionMeasurement
from advlens.measurements.robustness import RobustnessMeasurement
from advlens.measurements.seat import SeatMeasurement
from advlens.measurements.subspace import SubspaceMeasurement
from advlens.measurements.swaps import SwapMeasurement
from advlens.measurements.synonyms import SynonymMeasurement
from advlens.measurements.templates import TemplateMeasurement
from advlens.measurements.weat import WeatMeasurement

DEFAULT_MEASUREMENTS: dict[str, type[Measurement]] = {
    "accuracy": AccuracyMeasurement,
    "robustness": RobustnessMeasurement,
    "attribution": AttributionMeasurement,
    "layers": LayerMeasurement,
    "subspace": SubspaceMeasurement,
    "agreement": AgreementMeasurement,
    "projection": ProjectionMeasurement,
    "directions": DirectionsMeasurement,
    "pair_energy": PairEnergyMeasurement,
    "synonyms": SynonymMeasurement,
    "groups": GroupMeasurement,
    "templates": TemplateMeasurement,
    "swaps": SwapMeasurement,
    "erasure": ErasureMeasurement,
    "weat": WeatMeasurement,
    "seat": SeatMeasurement,
}
"""In the order in which they run, under the names of their options: `--probes.<name>.samples`."""
