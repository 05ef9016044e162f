"""What a fit holds constant: the regimes, their sources, and the constraints on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from h4m_fast import chain
from h4m_fast.checks import Bools, Floats, Ints, one_of, regular_array, whole_number
from h4m_fast.errors import ModelError
from h4m_fast.fitting.chain_coordinates import ChainCoordinates, chain_names
from h4m_fast.fitting.constraints import Constraints
from h4m_fast.model import Model, as_shows, full_name
from h4m_fast.sources import Source


def agreed_shows(
    n_components: Any, shows: Any, allowed: Any, init: Any, n_sources: dict[str, int]
) -> Ints:
    """Return the source of each regime, from whichever arguments imply it. They must agree.

    `n_sources` holds the number of sources that further arguments imply.
    """
    if init is not None and not isinstance(init, Model):
        raise ModelError(f"init must be a Model, got {init!r}")
    regimes = {}
    if n_components is not None:
        regimes["n_components"] = whole_number("n_components", n_components, 1)
    if allowed is not None:
        regimes["allowed"] = len(np.atleast_1d(regular_array("allowed", allowed)))
    if init is not None:
        if shows is not None and not np.array_equal(shows, init.shows):
            raise ModelError(f"shows is {shows!r}, but init shows {init.shows.tolist()}")
        shows = init.shows
    if shows is None:
        return as_shows(None, _agreed("regimes", regimes | n_sources))
    name = "shows" if init is None else "init"
    shown = as_shows(
        shows, _agreed("sources", n_sources | {name: len(np.unique(regular_array("shows", shows)))})
    )
    _agreed("regimes", regimes | {name: len(shown)})
    return shown


def _agreed(what: str, counts: dict[str, int]) -> int:
    if len(set(counts.values())) > 1 or 0 in counts.values():
        implied = ", ".join(f"{name} implies {count}" for name, count in counts.items())
        raise ModelError(f"the arguments give no one number of {what}: {implied}")
    return next(iter(counts.values()), 2)


class Structure:
    """The family of models that a fit searches.

    `names` lists each source's own parameter names. `independent` makes it a mixture, whose chain
    is one row of weights. `distinct` says that sources differ even if their names do not.
    """

    def __init__(
        self,
        shows: Ints,
        names: Sequence[Sequence[str]],
        *,
        allowed: Any,
        initial: Any,
        fixed: Any,
        shared: Any,
        init: Model | None,
        independent: bool = False,
        distinct: bool = False,
    ) -> None:
        self.shows, self.n_regimes, self.n_sources = shows, len(shows), len(names)
        self.independent, self.plain_shows = independent, shows.tolist() == list(range(len(shows)))
        permitted = _as_allowed(allowed, len(shows), None if independent else init)
        own = [full_name(name, source) for source, each in enumerate(names) for name in each]
        weights = [f"weight[{k}]" for k in range(len(shows))]
        rows = weights if independent else chain_names(len(shows), own_initial=True)
        self.constraints = Constraints(rows + own, fixed, shared)
        self.own_initial = one_of("initial", initial, ("stationary", "estimate")) == "estimate"
        self.own_initial |= any(
            self.constraints.mentions(name) for name in rows if "initial" in name
        )
        names_now = rows if independent else chain_names(len(shows), self.own_initial)
        self.chain = ChainCoordinates(names_now, permitted, self.constraints)
        self.recurrent = independent or bool(
            chain.reachable(self.chain.possible[: len(shows)]).all()
        )
        if not (self.own_initial or self.recurrent):
            # A stationary start would never visit the regimes that cannot be returned to.
            self.own_initial = True
            self.chain = ChainCoordinates(rows, permitted, self.constraints)
        self.names = names
        self.symmetric = bool(
            permitted.all()
            and self.plain_shows
            and all(each == names[0] for each in names)
            and not distinct
            and self.constraints.treat_alike(self.n_sources)
        )

    def alike_sources(self) -> Bools:
        """Return which pairs of sources could swap without breaking a constraint on them."""
        roles = [
            [self.constraints.role(full_name(name, source)) for name in each]
            for source, each in enumerate(self.names)
        ]
        return np.array([[one == other for other in roles] for one in roles])

    def rows_of(self, model: Model) -> Floats:
        """Return a model's chain as the rows that `self.chain` describes."""
        if self.independent:
            return model.stationary[None]
        return np.vstack([model.transition, model.initial])[: len(self.chain.fixed)]

    def model(self, sources: Sequence[Source], rows: Floats, depth: int | None = None) -> Model:
        """Assemble a model from its sources and the rows of its chain."""
        if self.independent:
            return Model(sources, rows.repeat(self.n_regimes, axis=0))
        initial = rows[-1] if self.own_initial else None
        return Model(
            sources, rows[: self.n_regimes], initial=initial, shows=self.shows, depth=depth
        )


def _as_allowed(allowed: Any, size: int, init: Model | None) -> Bools:
    if allowed is None:
        return np.ones((size, size), bool) if init is None else init.transition > 0
    mask = np.asarray(allowed)
    if mask.shape != (size, size) or not np.isin(mask, (0, 1)).all():
        raise ModelError(f"allowed must be a {size} x {size} array of booleans, got {allowed!r}")
    if not mask.any(axis=1).all():
        raise ModelError(f"allowed gives regime {mask.any(axis=1).argmin()} nowhere to go")
    return mask.astype(bool)
