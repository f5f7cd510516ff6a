"""Orthonormal bases, and the uncentred SVD of a stack of vectors that is never held in memory."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from advlens.distributed import gather_objects
from advlens.errors import require

SUBSPACE_FILE = "subspace.safetensors"


def require_direction_count(option: str, count: int, dim: int) -> None:
    """Raise `InputError` unless the value `count` of `option` is a number of directions in `dim` dimensions."""
    require(1 <= count <= dim, f"{option} must be from 1 to the embeddings' {dim} dimensions, got {count}")


@dataclass(frozen=True, eq=False)
class Subspace:
    """An orthonormal basis, on the CPU.

    Attributes:
        basis: One direction per row, strongest first, shape (dim, dim).
        singular_values: In embedding units, shape (dim,).
        layer: 0 for a basis of the word embeddings, or the number of the layer whose output it spans.
    """

    basis: Tensor
    singular_values: Tensor
    layer: int = 0

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Subspace:
        """Read the `subspace.safetensors` file at `path`, or the one in the run directory `path`."""
        file = Path(path) / SUBSPACE_FILE if Path(path).is_dir() else Path(path)
        require(file.is_file(), f"there is no subspace at {file}")
        tensors = load_file(file)
        return cls(tensors["basis"], tensors["singular_values"], int(tensors.get("layer", 0)))

    def save(self, path: Path) -> None:
        """Write a safetensors file at `path`."""
        tensors = {"basis": self.basis.contiguous(), "singular_values": self.singular_values.contiguous()}
        if self.layer:
            tensors["layer"] = torch.tensor(self.layer)
        save_file(tensors, path)

    @property
    def dim(self) -> int:
        return self.basis.shape[1]

    @property
    def default_top(self) -> int:
        """How many directions count as the top ones by default: a tenth."""
        return max(1, self.dim // 10)

    @property
    def energy(self) -> Tensor:
        """Each direction's fraction of the squared norm of the stack, shape (dim,)."""
        squares = self.singular_values.double().square()
        return squares / squares.sum()

    @property
    def effective_rank(self) -> float:
        """The exponential of the entropy of the normalised singular values (Roy and Vetterli 2007)."""
        return _compute_effective_rank(self.singular_values)

    def get_top_directions(self, k: int | None = None) -> Tensor:
        """Return the first `k` directions, shape (k, dim). The default is a tenth of them."""
        if k is None:
            k = self.default_top
        require_direction_count("top_k", k, self.dim)
        return self.basis[:k]

    def compute_principal_cosines(self, other: Subspace, k: int | None = None) -> Tensor:
        """Return the cosines of the principal angles to `other`'s top `k` directions, largest first, shape (k,)."""
        return torch.linalg.svdvals(self._compute_dot_products(other, k)).clamp(max=1)

    def compute_overlap(self, other: Subspace, k: int | None = None) -> float:
        """Return the mean squared principal cosine: 1 for the same top `k` subspace, k / dim for an unrelated one."""
        return float(self._compute_dot_products(other, k).square().sum(1).mean())

    def _compute_dot_products(self, other: Subspace, k: int | None) -> Tensor:
        require(self.layer == other.layer, f"subspaces of the layers {self.layer} and {other.layer} have no angles")
        return self.get_top_directions(k).double() @ other.get_top_directions(k).double().T


def _compute_effective_rank(singular_values: Tensor) -> float:
    return float(torch.special.entr(singular_values / singular_values.sum()).sum().exp())


def compute_gram_matrix(rows: Tensor) -> Tensor:
    """Return `rows.T @ rows` in float64, (dim, dim). It is on the CPU unless `rows` is on CUDA: MPS has no float64."""
    rows = rows.detach()
    rows = (rows if rows.is_cuda else rows.cpu()).double()
    return rows.T @ rows


def decompose_gram_matrix(gram: Tensor, layer: int = 0) -> Subspace:
    """Return the SVD of any stack of vectors of `layer` whose Gram matrix is `gram`, shape (dim, dim)."""
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    basis = eigenvectors.T.flip(0).cpu()
    # A direction's sign is arbitrary. Making its largest coordinate positive keeps runs comparable.
    basis = basis * basis.gather(1, basis.abs().argmax(1, keepdim=True)).sign()
    return Subspace(basis.float(), eigenvalues.flip(0).clamp_min(0).sqrt().float().cpu(), layer)


class SubspaceFitter:
    """Adds up the (dim, dim) Gram matrix, whose eigenvectors are the stack's right singular vectors."""

    def __init__(self, dim: int) -> None:
        self.gram = torch.zeros(dim, dim, dtype=torch.float64)

    def update(self, rows: Tensor) -> None:
        """Add `rows`, shape (row_count, dim), to the stack."""
        gram = compute_gram_matrix(rows)
        self.gram = self.gram.to(gram.device) + gram

    def state_dict(self) -> dict[str, Tensor]:
        return {"gram": self.gram.cpu()}

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        self.gram = state_dict["gram"]

    def all_reduce(self) -> None:
        """Add what the other processes of a sharded job have seen."""
        self.gram = torch.stack(gather_objects(self.gram.cpu())).sum(0).to(self.gram.device)

    def compute_effective_rank(self) -> float:
        """Return the subspace's `effective_rank` without its basis, which takes as long again."""
        return _compute_effective_rank(torch.linalg.eigvalsh(self.gram).clamp_min(0).sqrt().float())

    def compute_subspace(self, layer: int = 0) -> Subspace:
        return decompose_gram_matrix(self.gram, layer)


def sample_random_basis(dim: int, seed: int) -> Tensor:
    """Return a random orthonormal basis, one direction per row, shape (dim, dim)."""
    draws = torch.randn(dim, dim, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return torch.linalg.qr(draws).Q.T.float()
