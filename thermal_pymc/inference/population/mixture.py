"""Normal and Student-t approximations to a population. Points are dimensions × members."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

_MOST_COMPONENTS = 12
_MOST_DIMENSIONS = 48  # beyond this a population is too small to fit two covariances


@dataclass(frozen=True)
class Normal:
    """`factor` @ `factor`.T is the covariance."""

    mean: np.ndarray
    factor: np.ndarray

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.factor)

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return self.inverse @ (points - self.mean)

    def colour(self, white: np.ndarray) -> np.ndarray:
        return self.mean + self.factor @ white

    @classmethod
    def of(
        cls, points: np.ndarray, weights: np.ndarray | None = None, guarded: bool = False
    ) -> "Normal":
        """If `guarded`, correlations fade as the weights sum to under four per dimension."""
        weights = np.full(points.shape[1], 1.0) if weights is None else weights
        trust = min(weights.sum() / (4 * len(points)), 1.0) if guarded else 1.0
        weights = weights / weights.sum()
        mean = (points @ weights)[:, None]
        spread = (points - mean) * np.sqrt(weights)
        covariance = spread @ spread.T
        ridge = (1 - trust + 1e-13) * np.diag(covariance) + (1e-14 * mean[:, 0]) ** 2 + 1e-200
        return cls(mean, np.linalg.cholesky(trust * covariance + np.diag(ridge)))

    @classmethod
    def matching_gradients(cls, points: np.ndarray, gradients: np.ndarray) -> "Normal":
        """The geometric mean of the points' covariance and the gradients' inverse covariance.

        It is exact for a normal however few the points, and on a curved ridge it lies between the
        ridge's extent and its thickness.
        """
        # Members far in a tail, or deep in a funnel's neck, would dominate either covariance.
        plain = cls.of(points)
        sizes = [(v * v).sum(0) for v in (plain.whiten(points), plain.factor.T @ gradients)]
        middle = points.shape[1] // 2
        excess = [size / (10 * np.partition(size, middle)[middle] + 1e-200) for size in sizes]
        weights = 1 / np.maximum(np.maximum(*excess), 1)
        spread = cls.of(points, weights)
        slopes = cls.of(spread.factor.T @ gradients, weights)
        curvatures, axes = np.linalg.eigh(slopes.factor @ slopes.factor.T)
        # A flat direction has no gradient to learn from: its extent is then all there is.
        scales = np.maximum(curvatures, 0.1) ** -0.25
        factor = spread.factor @ axes * scales
        shift = np.clip(scales * (axes.T @ slopes.mean)[:, 0], -1, 1)
        return cls(spread.mean + factor @ shift[:, None], factor)


@dataclass(frozen=True)
class Mixture:
    """Student-t components with `freedom` degrees of freedom, or normal ones if it is infinite."""

    components: list[Normal]
    weights: np.ndarray
    freedom: float

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        white = rng.standard_normal((len(self.components[0].mean), count))
        if np.isfinite(self.freedom):
            white *= np.sqrt(self.freedom / rng.chisquare(self.freedom, count))
        if len(self.components) == 1:
            return self.components[0].colour(white)
        pieces = np.split(white, np.cumsum(rng.multinomial(count, self.weights))[:-1], axis=1)
        points = np.hstack([c.colour(p) for c, p in zip(self.components, pieces, strict=True)])
        return points.take(rng.permutation(count), axis=1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return _log_sum(self._log_terms(points))

    def _log_terms(self, points: np.ndarray) -> np.ndarray:
        size, freedom = len(points), self.freedom
        distances = np.array([np.square(c.whiten(points)).sum(0) for c in self.components])
        if np.isinf(freedom):
            return self._log_scales - 0.5 * distances
        constant = (
            gammaln((freedom + size) / 2) - gammaln(freedom / 2) - size / 2 * np.log(freedom / 2)
        )
        return self._log_scales + constant - (freedom + size) / 2 * np.log1p(distances / freedom)

    @cached_property
    def _log_scales(self) -> np.ndarray:
        volumes = [np.linalg.slogdet(np.sqrt(2 * np.pi) * c.factor)[1] for c in self.components]
        return (np.log(self.weights) - volumes)[:, None]


def fit_mixture(training: np.ndarray, held_out: np.ndarray) -> Mixture:
    """Split components for as long as that describes `held_out` better, then refit on both."""
    size = len(training)
    best = latest = Mixture([Normal.of(training)], np.ones(1), np.inf)
    score = best.log_density(held_out).mean()
    while size <= _MOST_DIMENSIONS and len(latest.components) < _MOST_COMPONENTS:
        before = len(latest.components)
        latest = _refined(training, _split(latest, training), iterations=6)
        gain = latest.log_density(held_out).mean() - score
        if gain < 0.03 or len(latest.components) <= before:
            break
        best, score = latest, score + gain
    points = np.hstack([training, held_out])
    best = _refined(points, _shares(best, points), iterations=1)
    # Slightly heavy tails keep the importance weights bounded.
    return Mixture(best.components, best.weights, freedom=2.0 + 3 * size)


def _shares(mixture: Mixture, points: np.ndarray) -> np.ndarray:
    terms = mixture._log_terms(points)
    return np.exp(terms - _log_sum(terms))


def _refined(points: np.ndarray, shares: np.ndarray, iterations: int) -> Mixture:
    """Expectation–maximisation from each point's `shares` in the components."""
    for iteration in range(iterations):
        counts = shares.sum(1)
        kept = counts >= min(8, counts.max())
        components = [Normal.of(points, share, guarded=True) for share in shares[kept]]
        mixture = Mixture(components, counts[kept] / counts[kept].sum(), np.inf)
        if iteration < iterations - 1:
            shares = _shares(mixture, points)
    return mixture


def _split(mixture: Mixture, points: np.ndarray) -> np.ndarray:
    """Shares with each component cut in two, across its most two-humped direction."""
    halves = []
    for component, share in zip(mixture.components, _shares(mixture, points), strict=True):
        weights, white = share / share.sum(), component.whiten(points)
        rows = component.factor / np.linalg.norm(component.factor, axis=1, keepdims=True)
        skew = white @ (weights * (white * white).sum(0))
        longest = np.linalg.svd(rows)[2][0]
        views = np.vstack([rows, longest, skew / (np.linalg.norm(skew) + 1e-200)]) @ white
        view, cut = views[two_humped(views, weights).argmin()], 0.0
        for _ in range(4):
            side = view > cut
            cut = (
                sum((w @ view) / (w.sum() + 1e-200) for w in (weights * side, weights * ~side)) / 2
            )
        halves += [share * side, share * ~side]
    return np.array(halves)


def two_humped(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Kurtosis less squared skewness of each standardised row: 3 if normal, 1 for two points."""
    squares = scores * scores
    return (squares * squares) @ weights - ((squares * scores) @ weights) ** 2


def _log_sum(terms: np.ndarray) -> np.ndarray:
    if len(terms) == 1:
        return terms[0]
    peak = terms.max(0)
    return peak + np.log(np.exp(terms - peak).sum(0))
