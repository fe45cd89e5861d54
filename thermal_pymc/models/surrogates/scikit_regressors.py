"""Polynomial chaos, support-vector regression and a neural network, fitted by scikit-learn."""

import warnings
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg import block_diag
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import OrthogonalMatchingPursuitCV
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR

from thermal_pymc.models.surrogates.gaussian_process import kernel_graph
from thermal_pymc.models.surrogates.regressor import Arrays, Regressor
from thermal_pymc.tensors.graphs import NumpyFunction

# Support-vector settings are chosen on this many of the leading runs.
_SEARCH_RUNS = 300


class PolynomialChaos(Regressor):
    """A sparse sum of Legendre polynomials, its terms chosen by orthogonal matching pursuit."""

    @cached_property
    def _powers(self) -> np.ndarray:
        """Terms × inputs, up to the highest total degree that the runs can choose among."""
        runs, width = self.x.shape
        most = min(5 * runs, 2000)
        degree = max((d for d in range(1, 13) if comb(width + d, d) <= most), default=1)
        # A term picks `degree` factors from the inputs and the constant 1, which is number 0.
        picks = combinations_with_replacement(range(width + 1), degree)
        return np.array([np.bincount(pick, minlength=width + 1)[1:] for pick in picks])

    @cached_property
    def _design(self) -> np.ndarray:
        """Runs × terms. The first term is the constant."""
        points = pt.dmatrix()
        return NumpyFunction([points], [self._terms(points, self._powers)])(self.x)[0]

    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        design = self._design[rows, 1:]
        most_terms = min(max(len(rows) // 3, 2), design.shape[1], 150)
        splits = self.folds.among(rows).splits(4)
        if any(np.ptp(z[rows[split.training]]) < 1e-12 for split in splits):
            # Terms cannot be chosen on a fold whose scores are all the same.
            return {"coefficients": np.append(z[rows].mean(), np.zeros(design.shape[1]))}
        model = OrthogonalMatchingPursuitCV(max_iter=most_terms, cv=splits)
        with warnings.catch_warnings():
            # It stops early on an exact fit, with a warning whose class depends on the version.
            warnings.filterwarnings("ignore", "Orthogonal matching pursuit ended prematurely")
            warnings.simplefilter("ignore", RuntimeWarning)
            model.fit(design, z[rows])
        return {"coefficients": np.append(model.intercept_, model.coef_)}

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        used = arrays["coefficients"].any(0)
        return self._terms(points, self._powers[used]) @ arrays["coefficients"][:, used].T

    def _terms(self, points: TensorVariable, powers: np.ndarray) -> TensorVariable:
        """Points × terms: Πⱼ √(2n + 1) Pₙ(xⱼ), with n = powers[term, j]. They are orthonormal."""
        degree = max(int(powers.max(initial=0)), 1)
        legendre = [pt.ones_like(points), points]  # entry n is Pₙ, as points × inputs
        for n in range(1, degree):
            legendre.append(((2 * n + 1) * points * legendre[n] - n * legendre[n - 1]) / (n + 1))

        # Most terms involve few inputs, so multiply in every term's first factor, then every
        # term's second, and so on. A term that has run out of factors gets P₀ = 1.
        inputs_in_order = np.argsort(powers == 0, axis=1, kind="stable")  # terms × inputs
        most_factors = max(int((powers > 0).sum(1).max(initial=0)), 1)
        terms = np.ones((1, len(powers)))
        for chosen in inputs_in_order.T[:most_factors]:
            power = powers[np.arange(len(powers)), chosen]
            picks = np.eye(powers.shape[1])[:, chosen]  # inputs × terms, 1 at the chosen input
            terms = terms * sum(
                legendre[n] @ (picks * (power == n) * np.sqrt(2 * n + 1)) for n in np.unique(power)
            )
        return terms


class SupportVectors(Regressor):
    """ε-insensitive regression with a radial kernel, its settings chosen by cross-validation."""

    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        model = SVR(epsilon=0.01, tol=1e-3, max_iter=200_000)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            if like is None:
                settings = self._best_settings(model, rows[:_SEARCH_RUNS], z)
            else:
                settings = {name: float(like[name]) for name in ("C", "gamma")}
            model.set_params(**settings).fit(self.x[rows], z[rows])
        weights = np.zeros(len(z))
        weights[rows[model.support_]] = model.dual_coef_[0]
        arrays = {"weights": weights, "intercept": model.intercept_[0], **settings}
        return {name: np.asarray(value, float) for name, value in arrays.items()}

    def _best_settings(self, model: SVR, rows: np.ndarray, z: np.ndarray) -> dict[str, float]:
        grid = {"C": [3, 30, 300], "gamma": np.array([0.1, 0.3, 1, 3]) / self.x.shape[1]}
        splits = self.folds.among(rows).splits(3)
        search = GridSearchCV(model, grid, scoring="neg_mean_squared_error", cv=splits, refit=False)
        return search.fit(self.x[rows], z[rows]).best_params_

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        # scikit-learn's kernel, exp(−gamma d²), is a squared exponential with every rate 2 gamma.
        rates = np.outer(2 * arrays["gamma"], np.ones(self.x.shape[1]))
        sums = kernel_graph(points, self.x, rates, arrays["weights"], np.zeros(len(rates)))
        return sums + arrays["intercept"]


class NeuralNetwork(Regressor):
    """One hidden layer of tanh units."""

    fold_count = 4

    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        model = MLPRegressor(
            hidden_layer_sizes=(24,), activation="tanh", solver="lbfgs",
            alpha=0.02, max_iter=600, tol=1e-6, random_state=0,
        )  # fmt: skip
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the held-out error is the judge
            model.fit(self.x[rows], z[rows])
        return {
            "hidden": model.coefs_[0],
            "offsets": model.intercepts_[0],
            "weights": model.coefs_[1][:, 0],
            "intercept": np.asarray(model.intercepts_[1][0]),
        }

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        # The components' networks are evaluated side by side, as one wide layer.
        units = pt.tanh(points @ np.hstack(list(arrays["hidden"])) + arrays["offsets"].ravel())
        return units @ block_diag(*arrays["weights"]).T + arrays["intercept"]
