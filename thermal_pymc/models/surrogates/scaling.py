"""The map from a simulator's inputs to the box, ±1 in each, in which regressors work."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class InputScaling:
    """Saved surrogates rebuild this from their design, so its rules are part of their format."""

    ranges: pd.DataFrame  # each input's `lower` and `upper`
    logarithmic: np.ndarray  # whether each input is scaled by its logarithm

    @classmethod
    def of(cls, design: pd.DataFrame) -> "InputScaling":
        return cls(_ranges(design), _is_logarithmic(design))

    def apply(self, points: Any, library: Any) -> Any:
        """Scale points × inputs. `library` is `numpy` or `pytensor.tensor`."""
        lower, upper = self._warped(self.ranges.to_numpy().T, np)
        return (self._warped(points, library) - (lower + upper) / 2) * (2 / (upper - lower))

    def _warped(self, points: Any, library: Any) -> Any:
        if not self.logarithmic.any():
            return points
        logs = library.log(library.maximum(points, 1e-300))
        return library.where(self.logarithmic, logs, points)


def _ranges(design: pd.DataFrame) -> pd.DataFrame:
    """From half a run's spacing below the lowest run to as far above the highest."""
    least, most = design.min(), design.max()
    margin = (most - least) / (2 * len(design))
    # An input that was always positive, or always negative, stays so.
    lower = (least - margin).where((least < 0) | (least > margin), least)
    upper = (most + margin).where((most > 0) | (-most > margin), most)
    return pd.DataFrame({"lower": lower, "upper": upper})


def _is_logarithmic(design: pd.DataFrame) -> np.ndarray:
    """Which inputs the runs spread by their logarithm, so that most crowd the lower end."""
    least, median, most = design.quantile([0, 0.5, 1]).to_numpy()
    is_wide = (least > 0) & (most > 30 * least)
    # How far along the range the median lies, on a plain scale and on a logarithmic one.
    with np.errstate(all="ignore"):
        plain = (median - least) / (most - least)
        logged = np.log(median / least) / np.log(most / least)
    return is_wide & (plain < 0.2) & (abs(logged - 0.5) < 0.2)
