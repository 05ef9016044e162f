"""The covariance matrices of several models' sources, as EM needs them, under their constraints."""

from abc import ABC, abstractmethod

import numpy as np

from h4m_fast.checks import Bools, Floats
from h4m_fast.errors import ModelError
from h4m_fast.fitting.constraints import Constraints, Slots
from h4m_fast.model import full_name
from h4m_fast.sources import Normal

TYPES = ("diag", "full", "tied", "spherical")


def is_diagonal(covariance_type: str, columns: int) -> bool:
    """Return whether only the variances are stored."""
    return columns == 1 or covariance_type in ("diag", "spherical")


def gaussian_names(columns: int, diagonal: bool) -> tuple[list[str], list[str]]:
    """Name a source's means, and its covariance entries as they are stored."""
    if columns == 1:
        return ["mean"], ["variance"]
    pairs = [(c, c) for c in range(columns)] if diagonal else np.ndindex(columns, columns)
    return [f"mean[{c}]" for c in range(columns)], [f"variance[{min(p)},{max(p)}]" for p in pairs]


class Covariances(ABC):
    """Arrays of shape (models, sources, *shape). Tied entries pool their statistics."""

    def __init__(self, slots: Slots, shape: tuple[int, ...]) -> None:
        self.slots, self.shape = slots, shape
        self.fixed = slots.fixed.reshape(-1, *shape)

    @abstractmethod
    def outer(self, left: Floats, right: Floats) -> Floats:
        """Return the stored part of the outer products of vectors (..., columns)."""

    @abstractmethod
    def embed(self, variances: Floats) -> Floats:
        """Return diagonal matrices in the stored form."""

    @abstractmethod
    def variances(self, stored: Floats) -> Floats:
        """Return the diagonals."""

    @abstractmethod
    def matrices(self, stored: Floats) -> Floats:
        """Return whole matrices."""

    @abstractmethod
    def invert(self, stored: Floats) -> Floats:
        """Return the inverses, in the stored form."""

    @abstractmethod
    def apply(self, stored: Floats, vectors: Floats) -> Floats:
        """Multiply vectors by the matrices."""

    @abstractmethod
    def sandwich(self, outside: Floats, inside: Floats) -> Floats:
        """Return the products outside * inside * outside."""

    @abstractmethod
    def positive(self, stored: Floats) -> Bools:
        """Return, by model, whether every matrix is safely positive definite."""

    def pool(self, scatter: Floats, weight: Floats) -> Floats:
        """Divide scatters by their weights (models, sources), under the constraints."""
        weight = weight.reshape(*weight.shape, *[1] * len(self.shape))
        if self.slots.unconstrained:
            return scatter / weight
        flat = np.stack(np.broadcast_arrays(scatter, weight)).reshape(2, len(scatter), -1)
        sums, weights = self.slots.gather(flat)
        return self.slots.scatter(sums / weights).reshape(scatter.shape)


class Diagonal(Covariances):
    """Only the variances are stored."""

    def outer(self, left: Floats, right: Floats) -> Floats:
        return left * right

    def embed(self, variances: Floats) -> Floats:
        return variances

    def variances(self, stored: Floats) -> Floats:
        return stored

    def matrices(self, stored: Floats) -> Floats:
        return stored[..., None] * np.eye(self.shape[0])

    def invert(self, stored: Floats) -> Floats:
        return 1 / stored

    def apply(self, stored: Floats, vectors: Floats) -> Floats:
        return stored * vectors

    def sandwich(self, outside: Floats, inside: Floats) -> Floats:
        return outside * inside * outside

    def positive(self, stored: Floats) -> Bools:
        return stored.min(axis=(1, 2)) > 0


class Full(Covariances):
    """Whole matrices are stored."""

    def outer(self, left: Floats, right: Floats) -> Floats:
        return left[..., None] * right[..., None, :]

    def embed(self, variances: Floats) -> Floats:
        return variances[..., None] * np.eye(self.shape[0])

    def variances(self, stored: Floats) -> Floats:
        return stored.diagonal(0, -2, -1)

    def matrices(self, stored: Floats) -> Floats:
        return stored

    def invert(self, stored: Floats) -> Floats:
        units = self._units(stored)
        return np.linalg.inv(stored / units) / units

    def apply(self, stored: Floats, vectors: Floats) -> Floats:
        return (stored @ vectors[..., None])[..., 0]

    def sandwich(self, outside: Floats, inside: Floats) -> Floats:
        return outside @ inside @ outside

    def positive(self, stored: Floats) -> Bools:
        return np.linalg.eigvalsh(stored / self._units(stored)).min(axis=(1, 2)) > 1e-13

    def _units(self, stored: Floats) -> Floats:
        widths = np.sqrt(np.abs(self.variances(stored))) + 1e-150
        return self.outer(widths, widths)


def make_covariances(
    covariance_type: str, n_sources: int, columns: int, constraints: Constraints
) -> Covariances:
    """Add the ties that `covariance_type` implies to the user's constraints, and check them."""
    diagonal = is_diagonal(covariance_type, columns)
    own = gaussian_names(columns, diagonal)[1]
    names = np.array([[full_name(name, source) for name in own] for source in range(n_sources)])
    for group in {"tied": names.T, "spherical": names}.get(covariance_type, names[:0]).tolist():
        constraints.tie(group)
    slots = constraints.slots(names.ravel().tolist())
    if diagonal:
        if (slots.fixed <= 0).any():
            raise ModelError("a fixed variance must be positive")
        return Diagonal(slots, (columns,))
    covariances = Full(slots, (columns, columns))
    _require_whole_matrices(slots.slot.reshape(n_sources, -1), covariances.fixed)
    return covariances


def _require_whole_matrices(slots: np.ndarray, fixed: Floats) -> None:
    """EM has no closed form for constraints on part of a full matrix."""
    columns = fixed.shape[1]
    free = np.unique(slots[(slots >= 0).any(axis=1)], axis=0)
    if (free < 0).any() or len(np.unique(free)) != len(free) * columns * (columns + 1) // 2:
        raise ModelError(
            "a full covariance matrix can be fixed or shared only as a whole; for single "
            'variances, use covariance_type="diag"'
        )
    for matrix in fixed[(slots < 0).all(axis=1)]:
        Normal(np.zeros(columns), matrix)  # checks that it is positive definite
