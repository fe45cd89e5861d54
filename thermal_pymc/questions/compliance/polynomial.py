"""A polynomial in a solver's inputs, to stand for the hundred thousand solves that a tail takes.

It is only a shortcut. `survey` tries it against the solver at the failures that it finds, adds
those solves to it, and drops it if it still errs.
"""

from collections.abc import Mapping
from itertools import combinations_with_replacement
from math import comb
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import InputSpec

_HIGHEST_DEGREE, _SOLVES_PER_TERM = 6, 2.0
_OVERHANG = 1.15  # times the half-range of the solves, beyond which it is held level
_POINTS_AT_ONCE = 2048  # whose terms stay in a core's cache


class Polynomial:
    """Weighted least squares, of the degree that best predicts each solve from the others.

    `inputs` and `outputs` have a row for each solve. An input that must be positive enters by its
    logarithm, in which conduction is more nearly linear. `softening` times its median is added
    first, which tames a prior that reaches almost to zero. `error` is that of the predictions.
    """

    def __init__(
        self,
        inputs: pd.DataFrame,
        outputs: np.ndarray,
        weights: np.ndarray,
        specs: Mapping[str, InputSpec],
        softening: float,
    ) -> None:
        self._names = [name for name in inputs if np.ptp(inputs[name]) > 0]
        self._log_offsets = {
            name: softening * inputs[name].median()
            for name in self._names
            if name in specs and specs[name].lower == 0 and inputs[name].min() > 0
        }
        raw = self._raw(inputs)  # (inputs, solves)
        self._middle = (raw.max(1) + raw.min(1))[:, None] / 2
        self._half_range = np.ptp(raw, axis=1)[:, None] / 2
        scaled, size = self._scaled(inputs), len(self._names)
        self.error, target = np.inf, outputs * weights[:, None]
        for degree in range(1, _HIGHEST_DEGREE + 1):
            if degree > 1 and comb(size + degree, degree) * _SOLVES_PER_TERM > len(outputs):
                break
            design = _monomials(scaled, degree).T * weights[:, None]  # (solves, terms)
            inverse = np.linalg.pinv(design, 1e-11)
            coefficients = inverse @ target
            # Leaving a solve out would make its residual 1 / (1 − leverage) times as large.
            leverages = np.einsum("st,ts->s", design, inverse).clip(max=0.99)
            error = np.mean(abs(target - design @ coefficients) / (1 - leverages[:, None]))
            # A higher degree is slower and wilder, so it must be clearly better.
            if error < 0.7 * self.error:
                self.error, self._degree, self._coefficients = error, degree, coefficients
            if error <= 1e-9 * abs(target).mean():
                break

    def __call__(self, inputs: Mapping[str, Any]) -> np.ndarray:
        """The outputs, shape (points, outputs)."""
        scaled = self._scaled(inputs)
        parts = np.array_split(scaled, scaled.shape[1] // _POINTS_AT_ONCE + 1, axis=1)
        return np.vstack([_monomials(part, self._degree).T @ self._coefficients for part in parts])

    def _raw(self, inputs: Any) -> np.ndarray:
        rows = [
            np.log(np.maximum(inputs[name] + self._log_offsets[name], 1e-300))
            if name in self._log_offsets
            else inputs[name]
            for name in self._names
        ]
        return np.array(np.broadcast_arrays(*map(np.atleast_1d, rows)))

    def _scaled(self, inputs: Any) -> np.ndarray:
        return ((self._raw(inputs) - self._middle) / self._half_range).clip(-_OVERHANG, _OVERHANG)


class WithPeaks(NamedTuple):
    """For a peak whose time moves with the inputs.

    The temperature at one time then follows no polynomial closely, although the peak itself does.
    So each of `traces`, which lists some outputs, is shifted to the peak that `of_peaks` gives it.
    """

    of_each: Polynomial
    of_peaks: Polynomial
    traces: list[np.ndarray]

    def __call__(self, inputs: Mapping[str, Any]) -> np.ndarray:
        outputs = self.of_each(inputs)
        for columns, peaks in zip(self.traces, self.of_peaks(inputs).T, strict=True):
            outputs[:, columns] += (peaks - outputs[:, columns].max(1))[:, None]
        return outputs


def _monomials(scaled: np.ndarray, degree: int) -> np.ndarray:
    """Every product of up to `degree` rows of `scaled`, shape (terms, points)."""
    size, count = scaled.shape
    terms, rows = np.ones((comb(size + degree, degree), count)), dict[tuple, int]({(): 0})
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(size), order):
            np.multiply(terms[rows[factors[:-1]]], scaled[factors[-1]], out=terms[len(rows)])
            rows[factors] = len(rows)
    return terms
