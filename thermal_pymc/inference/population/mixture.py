"""Normal and Student-t approximations to a population. Points are dimensions × members."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

_MOST_COMPONENTS = 12
_MOST_DIMENSIONS = 48  # beyond this a population is too small to fit two covariances


@dataclass(frozen=True)
class Normal:
    """A normal with `mean`, shape (dimensions, 1), and the covariance `factor` @ `factor`.T."""

    mean: np.ndarray
    factor: np.ndarray

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.factor)

    @cached_property
    def log_volume(self) -> float:
        """log √det(2π · covariance), which is minus the log density at the mean."""
        return np.linalg.slogdet(np.sqrt(2 * np.pi) * self.factor).logabsdet

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """The points in the coordinates that make this normal a standard one."""
        return self.inverse @ (points - self.mean)

    def colour(self, white: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`."""
        return self.mean + self.factor @ white

    @classmethod
    def of(
        cls, points: np.ndarray, weights: np.ndarray | None = None, guarded: bool = False
    ) -> "Normal":
        """The normal with the points' weighted mean and covariance.

        If `guarded`, correlations fade as the weights sum to under four per dimension.
        """
        weights = np.full(points.shape[1], 1.0) if weights is None else weights
        trust = min(weights.sum() / (4 * len(points)), 1.0) if guarded else 1.0
        weights = weights / weights.sum()
        mean = (points @ weights)[:, None]
        spread = (points - mean) * np.sqrt(weights)
        covariance = spread @ spread.T
        # The diagonal gets back what `trust` takes, and enough more to outweigh rounding error.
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
        excess = np.maximum(_excess(plain.whiten(points)), _excess(plain.factor.T @ gradients))
        weights = 1 / np.maximum(excess, 1)
        # Where the points' covariance is I and the gradients' is G, the geometric mean is G^(−1/2).
        spread = cls.of(points, weights)
        slopes = cls.of(spread.factor.T @ gradients, weights)
        curvatures, axes = np.linalg.eigh(slopes.factor @ slopes.factor.T)
        # A flat direction has no gradient to learn from: its extent is then all there is.
        scales = np.maximum(curvatures, 0.1) ** -0.25
        factor = spread.factor @ axes * scales
        # The mean gradient is zero under the true density, so a Newton step corrects the mean.
        shift = np.clip(scales * (axes.T @ slopes.mean)[:, 0], -1, 1)
        return cls(spread.mean + factor @ shift[:, None], factor)


def _excess(vectors: np.ndarray) -> np.ndarray:
    """Each column's squared length, over ten times the median of those."""
    squares = (vectors * vectors).sum(0)
    middle = len(squares) // 2
    return squares / (10 * np.partition(squares, middle)[middle] + 1e-200)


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
        counts = rng.multinomial(count, self.weights)
        pieces = np.split(white, np.cumsum(counts)[:-1], axis=1)
        points = np.hstack([c.colour(p) for c, p in zip(self.components, pieces, strict=True)])
        return points.take(rng.permutation(count), axis=1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return _log_sum(self._log_terms(points))

    def _log_terms(self, points: np.ndarray) -> np.ndarray:
        """log(weight × density) of each component at each point, shape (components, members).

        A Student-t's density is ∝ (1 + r² / ν)^(−(ν + dimensions) / 2), at a whitened distance r.
        """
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
        volumes = [component.log_volume for component in self.components]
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
    """The chance that each component made each point, shape (components, members)."""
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
        views = _telling_directions(component, white, weights) @ white  # (directions, members)
        is_above = _upper_cluster(views[two_humped(views, weights).argmin()], weights)
        halves += [share * is_above, share * ~is_above]
    return np.array(halves)


def _telling_directions(normal: Normal, white: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Unit rows along which two humps might show: each variable, the longest axis, and the skew."""
    variables = normal.factor / np.linalg.norm(normal.factor, axis=1, keepdims=True)
    longest = np.linalg.svd(variables).Vh[0]
    skew = white @ (weights * (white * white).sum(0))
    return np.vstack([variables, longest, skew / (np.linalg.norm(skew) + 1e-200)])


def _upper_cluster(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which of the centred `values` are in the upper of two clusters, by a few steps of k-means."""
    cut = 0.0
    for _ in range(4):
        is_above = values > cut
        sides = weights * is_above, weights * ~is_above
        upper_mean, lower_mean = ((side @ values) / (side.sum() + 1e-200) for side in sides)
        cut = (upper_mean + lower_mean) / 2
    return is_above


def two_humped(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Kurtosis less squared skewness of each standardised row: 3 if normal, 1 for two points."""
    squares = scores * scores
    return (squares * squares) @ weights - ((squares * scores) @ weights) ** 2


def _log_sum(terms: np.ndarray) -> np.ndarray:
    if len(terms) == 1:
        return terms[0]
    peak = terms.max(0)
    return peak + np.log(np.exp(terms - peak).sum(0))
