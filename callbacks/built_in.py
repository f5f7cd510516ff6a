"""The built-in measurements as Lightning callbacks."""

from advlens.measurements.accuracy import AccuracyMeasurement
from advlens.measurements.agreement import AgreementMeasurement
from advlens.measurements.attribution import AttributionMeasurement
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
from advlens.measurements.word_attack import WordAttackMeasurement
from callbacks.probe import Probe


class AccuracyProbe(AccuracyMeasurement, Probe, adapter=True):
    pass


class RobustnessProbe(RobustnessMeasurement, Probe, adapter=True):
    pass


class AttributionProbe(AttributionMeasurement, Probe, adapter=True):
    pass


class LayerProbe(LayerMeasurement, Probe, adapter=True):
    pass


class SubspaceProbe(SubspaceMeasurement, Probe, adapter=True):
    @property
    def state_key(self) -> str:
        return self.key


class AgreementProbe(AgreementMeasurement, Probe, adapter=True):
    pass


class ProjectionProbe(ProjectionMeasurement, Probe, adapter=True):
    pass


class DirectionsProbe(DirectionsMeasurement, Probe, adapter=True):
    pass


class PairEnergyProbe(PairEnergyMeasurement, Probe, adapter=True):
    pass


class SynonymProbe(SynonymMeasurement, Probe, adapter=True):
    pass


class SwapProbe(SwapMeasurement, Probe, adapter=True):
    pass


class ErasureProbe(ErasureMeasurement, Probe, adapter=True):
    pass


class WeatProbe(WeatMeasurement, Probe, adapter=True):
    pass


class SeatProbe(SeatMeasurement, Probe, adapter=True):
    pass


class GroupProbe(GroupMeasurement, Probe, adapter=True):
    pass


class TemplateProbe(TemplateMeasurement, Probe, adapter=True):
    pass


class WordAttackProbe(WordAttackMeasurement, Probe, adapter=True):
    pass
