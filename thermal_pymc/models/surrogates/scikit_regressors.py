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


class PolynomialChaos(Regressor):
    """A sparse sum of Legendre polynomials, its terms chosen by orthogonal matching pursuit."""

    @cached_property
    def _powers(self) -> np.ndarray:
        """Terms × inputs, up to the highest total degree that the runs can choose among."""
        runs, width = self.x.shape
        most = min(5 * runs, 2000)
        degree = max((d for d in range(1, 13) if comb(width + d, d) <= most), default=1)
        picks = combinations_with_replacement(range(width + 1), degree)
        return np.array([np.bincount(pick, minlength=width + 1)[1:] for pick in picks])

    @cached_property
    def _design(self) -> np.ndarray:
        points = pt.dmatrix()
        return NumpyFunction([points], [self._terms(points, self._powers)])(self.x)[0]

    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        design = self._design[rows, 1:]
        most = max(min(design.shape[1], len(rows) // 3, 150), 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # it stops early on an exact fit
            model = OrthogonalMatchingPursuitCV(
                max_iter=min(most, design.shape[1]), cv=self.folds.among(rows).splits(4)
            )
            model.fit(design, z[rows])
        return {"coefficients": np.append(model.intercept_, model.coef_)}

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        used = arrays["coefficients"].any(0)
        return self._terms(points, self._powers[used]) @ arrays["coefficients"][:, used].T

    def _terms(self, points: TensorVariable, powers: np.ndarray) -> TensorVariable:
        degree = max(int(powers.max(initial=0)), 1)
        legendre = [pt.ones_like(points), points]
        for n in range(1, degree):
            legendre.append(((2 * n + 1) * points * legendre[n] - n * legendre[n - 1]) / (n + 1))
        # Slot s of a term is its s-th input with a power, picked by a product with a 0/1 matrix.
        order = np.argsort(powers == 0, axis=1, kind="stable")
        terms = np.ones((1, len(powers)))
        for slot in order.T[: max(int((powers > 0).sum(1).max(initial=0)), 1)]:
            power, picks = powers[np.arange(len(powers)), slot], np.eye(powers.shape[1])[:, slot]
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
                grid = {"C": [3, 30, 300], "gamma": np.array([0.1, 0.3, 1, 3]) / self.x.shape[1]}
                search = GridSearchCV(
                    model,
                    grid,
                    scoring="neg_mean_squared_error",
                    cv=self.folds.among(rows[:300]).splits(3),
                    refit=False,
                )
                settings = search.fit(self.x[:300], z[:300]).best_params_
            else:
                settings = {name: float(like[name]) for name in ("C", "gamma")}
            model.set_params(**settings).fit(self.x[rows], z[rows])
        weights = np.zeros(len(z))
        weights[rows[model.support_]] = model.dual_coef_[0]
        arrays = {"weights": weights, "intercept": model.intercept_[0], **settings}
        return {name: np.asarray(value, float) for name, value in arrays.items()}

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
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
        units = pt.tanh(points @ np.hstack(list(arrays["hidden"])) + arrays["offsets"].ravel())
        return units @ block_diag(*arrays["weights"]).T + arrays["intercept"]
