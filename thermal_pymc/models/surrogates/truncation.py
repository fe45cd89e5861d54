"""The error that comes of keeping only some principal components."""

from dataclasses import dataclass

import numpy as np

from thermal_pymc.models.surrogates.folds import Folds

_MOST_EXAMPLES = 64
_MOST_DIRECTIONS = 6
# With more groups of runs than this, the components leave too little to need directions.
_FEW_GROUPS = 128


@dataclass(frozen=True)
class Truncation:
    """What the predicted components leave out of one run, in standardised outputs.

    It is a standard normal multiple of each of `directions`, plus a remainder.
    """

    directions: np.ndarray  # directions × outputs, each as long as its sd
    variance: np.ndarray  # of the remainder, for each output
    examples: np.ndarray  # of the remainder, as held-out runs × outputs


def fit_truncation(residuals: np.ndarray, folds: Folds) -> Truncation:
    """`residuals` is what the components miss of the leading runs when held out, runs × outputs.

    A few runs predict few components and miss much, in directions that can still be known. Those
    are kept as directions, or calibration would take them for discrepancy.
    """
    variance = folds.weights(len(residuals)) @ residuals**2
    examples = residuals[:_MOST_EXAMPLES].copy()
    # Errors are often small but for a few runs, which the examples may happen to lack.
    of_examples = np.mean(examples**2, axis=0).sum()
    if 0 < of_examples < variance.sum():
        examples *= np.sqrt(variance.sum() / of_examples)

    example_folds = folds.among(np.arange(len(examples)))
    _, sizes, directions = np.linalg.svd(examples, full_matrices=False)
    above_rounding = int(np.sum(sizes > 1e-6 * np.sqrt(examples.size)))
    count = min(_MOST_DIRECTIONS, len(sizes) // 2, example_folds.group_count // 2, above_rounding)
    if folds.group_count > _FEW_GROUPS or not count:
        return Truncation(directions[:0], variance, examples)

    # Directions take more out of the examples that chose them than out of a new run, above all
    # where the examples are noise. So each example is split by directions found without it.
    scores, remainders = np.empty((len(examples), count)), np.empty_like(examples)
    for training, held in example_folds.splits(10):
        found = np.linalg.svd(examples[training], full_matrices=False)[2][:count]
        scores[held] = examples[held] @ found.T
        remainders[held] = examples[held] - scores[held] @ found
    directions = np.sqrt(np.mean(scores**2, axis=0))[:, None] * directions[:count]
    variance = np.maximum(variance - np.sum(directions**2, axis=0), np.mean(remainders**2, axis=0))
    return Truncation(directions, variance, remainders)
