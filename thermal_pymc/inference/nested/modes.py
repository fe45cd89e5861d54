"""The search for a posterior's modes, and Laplace's approximation about the best of them."""

from functools import partial

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.nested.fits import SharedFit
from thermal_pymc.inference.nested.integrand import Integrand
from thermal_pymc.inference.nested.starts import distinct_optima, local_optima, promising_starts
from thermal_pymc.inference.population.mixture import Normal

_SCREENED, _STARTS = 512, 16


class Modes:
    """What has been found so far, from which each later search starts.

    Attributes
    ----------
    best
        The coordinates of the shared unknowns at the mode about which specimens are linearised.
    """

    def __init__(self, integrand: Integrand, rng: np.random.Generator) -> None:
        self._integrand, self._rng, self.best = integrand, rng, integrand.centre
        self._optima: np.ndarray | None = None  # as the scores of a `SharedFit`

    @property
    def are_several(self) -> bool:
        return self._optima is not None and len(self._optima) > 1

    def laplace(self, factor: float) -> Normal:
        """Gauss–Newton on the model's inputs, with Newton's method on all that is shared."""
        integrand = self._integrand
        self._start_at_best_fit(factor)
        spread, before = np.diag(integrand.widths) / 10, self.best
        for attempt in range(60):
            here, rate = integrand.at(self.best[None], factor), 1.0 if attempt < 12 else 0.5
            is_solved = [each.linearise(here, integrand.widths) for each in integrand.specimens]
            if not all(is_solved):
                if not attempt:
                    raise InputError(f"the model fails {self._where_it_started}; check the priors")
                self.best, rate = (before + self.best) / 2, 0.1
            before, moved = self.best, 0.0
            if integrand.size:
                spread, moved = self._climb(spread, rate, factor)
            here = integrand.at(self.best[None], factor)
            steps = [each.recentre(here, rate) for each in integrand.specimens]
            if attempt and max([moved, *steps]) < 0.3:
                break
        return Normal(self.best[:, None], spread)

    def fit_at(self, point: np.ndarray, factor: float) -> SharedFit:
        """Least squares in the inputs, with the other shared unknowns held at `point`."""
        integrand = self._integrand
        shared_at, prior = (
            partial(integrand.at, factor=factor),
            (integrand.centre, integrand.widths),
        )
        return SharedFit(integrand.specimens, shared_at, point, integrand.input_columns, prior)

    def optima_of(self, fit: SharedFit) -> np.ndarray:
        """The best first. The priors are searched once, and later fits start from those found."""
        starts = self._optima
        if starts is None:
            starts = promising_starts(fit.residuals, (1, fit.size), _SCREENED, _STARTS, self._rng)
        starts = np.concatenate([fit.scores(self.best), starts])
        self._optima = distinct_optima(fit.residuals, local_optima(fit.residuals, starts))
        return self._optima

    @property
    def _where_it_started(self) -> str:
        if self._optima is None:
            return "at or just beside the priors' centre"
        if len(self._optima):
            return "on both sides of its best fit"
        return f"at the priors' centre and at all {_SCREENED - 1} other points tried"

    def _start_at_best_fit(self, factor: float) -> None:
        """Least squares from draws of the priors, unless specimens differ and would absorb the fit.

        Wide priors may put their centre far from any mode, and there may be several.
        """
        campaign = self._integrand.campaign
        have_own = campaign.specimens.keys() & campaign.study.model.inputs.keys()
        if self._optima is not None or not self._integrand.input_columns or have_own:
            return
        fit = self.fit_at(self.best, factor)
        if len(optima := self.optima_of(fit)):
            self.best = fit.points(optima)[0]
            for each, centres in zip(self._integrand.specimens, fit.centres(optima), strict=True):
                each.centre = centres[0]

    def _climb(self, spread: np.ndarray, rate: float, factor: float) -> tuple[np.ndarray, float]:
        """One step of Newton's method, by differences along the columns of `spread`.

        That is a factor of the covariance. Gives a better one, and the full step in deviations.
        """
        height_at = partial(self._integrand.approximate, factor=factor)
        size, units, widths = len(spread), np.eye(len(spread)), self._integrand.widths
        first, second = np.triu_indices(size, 1)
        offsets = 0.2 * np.r_[np.zeros((1, size)), units, -units, units[first] + units[second]]
        heights = np.maximum(height_at(self.best + offsets @ spread.T), -1e12)
        here, ahead, behind, corners = np.split(heights, [1, 1 + size, 1 + 2 * size])
        hessian = np.diag(2 * here - ahead - behind)
        hessian[second, first] = ahead[first] + ahead[second] - here - corners
        curvatures, axes = np.linalg.eigh(hessian / 0.04)
        scales = np.clip(np.abs(curvatures), 0.05, None) ** -0.5
        spread = spread @ axes * scales
        spread /= np.maximum(np.abs(spread / widths[:, None]).max(0) / 1.5, 1)
        newton = scales * (axes.T @ (ahead - behind)) / 0.4
        step = spread @ newton
        step *= rate / max(np.abs(step / widths).max(), 1)
        trials = self.best + np.outer([1, 0.5, 0.2, 0.05, 0], step)
        self.best = trials[height_at(trials).argmax()]
        return spread, float(np.linalg.norm(newton))
