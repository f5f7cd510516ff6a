"""BBAEG: word attacks that preserve a biomedical text's facts. Configs refer to these as `advlens.biomed.NAME`."""

from advlens.biomed.sieves import Biomedical
from advlens.biomed.taggers import HuggingFaceTagger, SpacyTagger, Tagger

__all__ = ["Biomedical", "HuggingFaceTagger", "SpacyTagger", "Tagger"]
