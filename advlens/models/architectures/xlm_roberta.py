"""XLM-R, which has RoBERTa's modules."""

from advlens.models.architectures.roberta import RobertaArchitecture

ARCHITECTURE = RobertaArchitecture()
