"""The layer probe."""

import pandas as pd
import torch

from advlens.attacks.base import EmbeddingAttack
from advlens.errors import NotApplicable, require_minimum, require_positive
from advlens.evaluation import Evaluation
from advlens.layers.movement import measure_movement
from advlens.layers.results import build_layer_result
from advlens.measurements.base import Measurement
from advlens.results.result import Result


class LayerMeasurement(Measurement):
    """How far an attack on the word embeddings moves each layer's hidden states, beside noise of the same size, and
    the effective rank of that movement.

    Args:
        seed: Seeds the noise.
        samples: Held-out texts. With the attribution probe's number, the two share one attack. 0 switches the probe
            off, and null takes all.
        attack: Any `EmbeddingAttack`. The default is the subspace probe's.
    """

    id = "layers"
    title = "Layers"
    supports_cross_fitting = True

    def __init__(
        self,
        seed: int = 0,
        samples: int | None = 256,
        every_n_epochs: int = 0,
        prefix: str = "",
        attack: EmbeddingAttack | None = None,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require_minimum("probes.layers.seed", seed, 0)
        if attack is not None:
            require_positive("probes.layers.attack.eps", attack.eps)
        self.seed = seed
        self.attack = attack

    def measure(self, evaluation: Evaluation) -> Result:
        if not evaluation.model.layer_count:
            raise NotApplicable("the model has no hidden layers with one vector per token")
        attack = self.attack or evaluation.attack
        examples = evaluation.examples(self.samples)
        perturbations = evaluation.get_held_out_deltas(self.samples, attack)
        # Copies of a text are not independent observations.
        indices = pd.Series(examples.text_hashes).drop_duplicates().index.tolist()
        examples = examples[torch.tensor(indices)]
        if perturbations is not None:
            perturbations = [perturbations[index] for index in indices]
        movement = measure_movement(evaluation.model, examples, perturbations or attack, self.seed)
        return build_layer_result(movement, examples.rows.numpy(), str(attack))
