"""The `H4M` estimator."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from h4m_fast.checks import Seed, generator, one_of, seed_from, whole_number
from h4m_fast.engine import exact
from h4m_fast.engine.grid import quadratures
from h4m_fast.errors import DataError, LimitError, ModelError
from h4m_fast.estimators.base import Estimator, Fit, require_samples
from h4m_fast.fitting.differences import NumericalObjective
from h4m_fast.fitting.excerpt import excerpt
from h4m_fast.fitting.labelling import labellings
from h4m_fast.fitting.objective import Objective, source_names
from h4m_fast.fitting.penalty import level_scale, make_penalty, step_scale
from h4m_fast.fitting.quasi_newton import QuasiNewton
from h4m_fast.fitting.search import Candidate, Search
from h4m_fast.fitting.starts import make_starts, start_rows, start_sources
from h4m_fast.fitting.structure import Structure, agreed_shows
from h4m_fast.markov import UserSource
from h4m_fast.model import Model
from h4m_fast.numerics.monte_carlo import FEWEST_DRAWS
from h4m_fast.series import Series
from h4m_fast.sources import AR, Normal, Source

EXCERPT_PER_SOURCE = 4096


class H4M(Estimator):
    """Fit a hidden Markov mixture of AR(1), i.i.d. Gaussian and users' own sources to one column.

    Parameters
    ----------
    n_components : int, optional
        The number of regimes. By default, what the other arguments imply, or else 2.
    order : int, or one int for each source
        1 for an `AR` source, 0 for a `Normal` one.
    method : {"mle", "split"}
        Maximise the full likelihood, or the split likelihood of blocks.
    block : int, optional
        The block size for ``method="split"``; 2 by default.
    sources : sequence, optional
        In place of `order`. A class means "this family", and an instance "start here". A
        `NonlinearAR` or `Markov` source must be an instance.
    initial : {"stationary", "estimate"}
        The first regime's probabilities. They are always estimated where `allowed` makes a regime
        impossible to return to.
    draws : int, optional
        With ``method="split"``, estimate the invariant densities of `NonlinearAR` and `Markov`
        sources from this many draws, with the same random numbers throughout.
    shows : sequence of K ints, optional
        The source that each regime shows.
    allowed : (K, K) booleans, optional
        The transitions that can happen. By default all, or those of `init`.
    init : Model, optional
        The only start.
    n_init : int, optional
        The number of starts from the data; by default 3 for each source, and two more.
    n_iter : int
        The most iterations from one start.
    tol : float
        The fit has converged when its gradient promises a gain below this, in nats.
    penalty : "auto", "paper", None or float
        On small variances. A number is a multiple of the default's strength.
    fixed : mapping of str to float, optional
        Such as ``{"variance[0]": 1.0}``.
    shared : sequence
        Such as ``["variance", ("coef[0,1]", "coef[1,1]")]``.
    sort : {"mean", "variance"}
        The order of the fitted regimes, unless the arguments give them different roles.
    random_state : int or numpy.random.Generator, optional
        Fixes the fit, not `sample`.
    verbose : bool
        Print each stage of the search.

    Attributes
    ----------
    model_ : Model
    loglik_ : float
        The likelihood that was maximised, without the penalty.
    converged_ : bool
    n_iter_ : int
    n_parameters_ : int
        The free parameters, as `aic` and `bic` count them.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        order: int | Sequence[int] = 1,
        method: str = "mle",
        block: int | None = None,
        sources: Sequence[Source | type[Source]] | None = None,
        initial: str = "stationary",
        draws: int | None = None,
        shows: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
        init: Model | None = None,
        n_init: int | None = None,
        n_iter: int = 1000,
        tol: float = 1e-6,
        penalty: str | float | None = "auto",
        fixed: Mapping[str, float] | None = None,
        shared: Sequence[str | Sequence[str]] = (),
        sort: str = "mean",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.order = order
        self.method = method
        self.block = block
        self.sources = sources
        self.initial = initial
        self.draws = draws
        self.shows = shows
        self.allowed = allowed
        self.init = init
        self.n_init = n_init
        self.n_iter = n_iter
        self.tol = tol
        self.penalty = penalty
        self.fixed = fixed
        self.shared = shared
        self.sort = sort
        self.random_state = random_state
        self.verbose = verbose

    def _search(self, series: Series) -> Fit:
        if series.n_columns > 1:
            raise DataError(f"H4M fits one column, but the series has shape {series.raw.shape}")
        shows, orders = self._regimes()
        require_samples(series, len(shows))
        block = self._block(orders)
        n_iter = whole_number("n_iter", self.n_iter, 0)
        given = self.init.sources if self.init else self.sources or ()
        written = {s: source for s, source in enumerate(given) if isinstance(source, UserSource)}
        structure = Structure(
            shows,
            [
                list(written[s].params) if s in written else source_names(order)
                for s, order in enumerate(orders)
            ],
            allowed=self.allowed,
            initial=self.initial,
            fixed=self.fixed,
            shared=self.shared,
            init=self.init,
            distinct=bool(written),
        )
        part = excerpt(
            series, EXCERPT_PER_SOURCE * len(orders), structure.recurrent, with_memory=True
        )
        z = part.steps.values[:, 0]
        scale = np.array([min(level_scale(np.sort(z), len(orders)), step_scale(z))])
        penalty = make_penalty(self.penalty, len(series.steps.values), scale)
        objective = (
            Objective(structure, orders, penalty, block)
            if not written
            else NumericalObjective(
                structure,
                orders,
                penalty,
                block,
                written,
                self._draws(),
                seed_from(self.random_state),
            )
        )
        optimiser = QuasiNewton(objective)
        starts = self._starts(optimiser, part, scale.item())
        search = Search(optimiser, n_iter, self.tol, self.verbose)
        best = search.finish(search.shortlist(starts, part), series, part)
        sortable = structure.symmetric and self.init is None and self.sources is None
        model = objective.decode(best.point)
        if written:
            quadratures(model._spec, series, every=block is None)  # warns of samples out of reach
        return Fit(model, best, objective.n_free, sortable)

    def _regimes(self) -> tuple[np.ndarray, list[int]]:
        """Return the source of each regime, and the order of each source."""
        families = {} if self.sources is None else {"sources": _orders_of(self.sources)}
        if np.ndim(self.order):
            families["order"] = [_as_order(order) for order in np.asarray(self.order).tolist()]
        counts = {name: len(orders) for name, orders in families.items()}
        shows = agreed_shows(self.n_components, self.shows, self.allowed, self.init, counts)
        if self.init is not None:
            families["init"] = _orders_of(self.init.sources)
        if families and "order" not in families and _as_order(self.order) == 0:
            families["order"] = [0] * (shows.max() + 1)
        if len(set(map(tuple, families.values()))) > 1:
            raise ModelError(f"{' and '.join(families)} give the sources different orders")
        return shows, next(iter(families.values()), None) or [_as_order(self.order)] * (
            shows.max() + 1
        )

    def _block(self, orders: list[int]) -> int | None:
        if one_of("method", self.method, ("mle", "split")) == "split":
            # A block of 1 says nothing about transitions or coefs.
            return 2 if self.block is None else whole_number("block", self.block, 2)
        for name in ("block", "draws"):
            if getattr(self, name) is not None:
                raise ModelError(f'{name} is only used with method="split"')
        exact.require_cover([AR(0.0) if order else Normal() for order in orders])
        return None

    def _draws(self) -> int | None:
        return None if self.draws is None else whole_number("draws", self.draws, FEWEST_DRAWS)

    def _starts(self, optimiser: QuasiNewton, part: Series, scale: float) -> list[Candidate]:
        objective = optimiser.objective
        structure, orders = objective.structure, objective.orders
        if self.init is not None:
            return [Candidate(objective.encode(self.init.sources, structure.rows_of(self.init)))]
        count = (
            3 * len(orders) + 2 if self.n_init is None else whole_number("n_init", self.n_init, 1)
        )
        z, rng = part.steps.values[:, 0], generator(self.random_state)

        def start_from(labels: np.ndarray) -> Candidate:
            sources = start_sources(z, labels, orders, 0.05 * scale)
            for index, given in enumerate(self.sources or ()):
                sources[index] = given if isinstance(given, Source) else sources[index]
            return Candidate(objective.encode(sources, start_rows(labels, structure)))

        guesses = islice(
            labellings(part.steps.values, len(orders), rng, structure.recurrent), count
        )
        # Numerical derivatives are costly, and the user has given most of the start.
        most = 3 if isinstance(objective, NumericalObjective) and self.n_init is None else None
        return make_starts(optimiser, structure, guesses, start_from, part, rng, most)


def _as_order(order: Any) -> int:
    if whole_number("order", order, 0) > 1:
        raise LimitError(f"order must be 0 or 1, got {order!r}")
    return int(order)


def _orders_of(sources: Any) -> list[int]:
    for source in sources if np.iterable(sources) else [sources]:
        known = np.iterable(sources) and (source in (AR, Normal) or isinstance(source, Source))
        if not known or source.n_columns > 1:
            raise ModelError(
                f"sources must list AR, Normal, or sources of one column; got {sources!r}"
            )
    return [source.order for source in sources]
