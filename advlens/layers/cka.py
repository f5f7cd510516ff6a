"""Linear centred kernel alignment (CKA) from stored Gram matrices, so that it needs neither model."""

from collections.abc import Sequence

import numpy as np

MIN_TEXT_COUNT = 4
KERNELS_ARRAY = "layer_kernels"
ROWS_ARRAY = "layer_kernel_rows"


def compute_kernels(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """Compute the dot products between texts, which determine CKA whatever the widths are.

    Args:
        vectors: For each layer, one vector per text, shape (texts, width).

    Returns:
        Float16, shape (layers, texts × (texts − 1) / 2): each Gram matrix below its diagonal, row by row. CKA ignores
        shifts and scales, so the vectors are centred and the largest magnitude is 1, which float16 needs.
    """
    kernels = []
    for layer_vectors in vectors:
        centred = layer_vectors - layer_vectors.mean(0, dtype=np.float64)
        products = (centred @ centred.T)[np.tril_indices(len(centred), -1)]
        kernels.append(products / (np.abs(products).max() or 1))
    return np.stack(kernels).astype(np.float16)


def center_kernels(kernels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the U-centred Gram matrices of the texts `indices`, at least 4, as unit vectors.

    The dot product of two of them is CKA with the unbiased estimator of HSIC. Its expected value is about 0 for
    unrelated representations, where the usual estimator approaches 1 as the width exceeds the number of texts.

    Args:
        kernels: From `compute_kernels`.
        indices: Positions in the texts of `kernels`.

    Returns:
        Shape (layers, len(indices)²). A layer that gives every text the same vector has NaN.
    """
    count = len(indices)
    larger, smaller = np.maximum.outer(indices, indices), np.minimum.outer(indices, indices)
    is_off_diagonal = larger != smaller
    offsets = np.where(is_off_diagonal, larger * (larger - 1) // 2 + smaller, 0)
    grams = kernels[:, offsets].astype(np.float64) * is_off_diagonal
    means = grams.sum(2) / (count - 2)
    grand_means = means.sum(1) / (count - 1)
    centred = (grams - means[:, :, None] - means[:, None, :] + grand_means[:, None, None]) * is_off_diagonal
    flattened = centred.reshape(len(kernels), -1)
    norms = np.linalg.norm(flattened, axis=1, keepdims=True)
    return flattened / np.where(norms > 0, norms, np.nan)


def match_layers(layer_count: int, other_layer_count: int) -> np.ndarray:
    """Return, for the layers 0 to `layer_count`, another model's layer at the same relative depth. Only 0 matches 0."""
    layers = np.arange(layer_count + 1)
    return np.maximum(np.rint(layers * other_layer_count / layer_count), layers > 0).astype(int)
