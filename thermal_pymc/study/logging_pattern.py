"""Whether a reading's position in its trace can stand for its time, as the spectral algorithm asks.

Across a gap, or where logging slows, an error that is smooth in time is rough in that position.
Cosines then take it for noise, and intervals come out up to fifteen times too narrow.
"""

import numpy as np

# A spacing is a gap if it is over both so many mean spacings and this share of the record.
_GAP_SPACINGS, _GAP_SHARE = 4, 0.003
# As a share of the record, how far a reading may lie from where even logging would put it.
_MOST_DRIFT = 0.25


def is_evenly_logged(times: np.ndarray) -> bool:
    """A few missing readings, or a rate that doubles, still count as even."""
    if len(times) < 3 or not np.ptp(times):
        return True
    shares, even = (np.sort(times) - times.min()) / np.ptp(times), np.linspace(0, 1, len(times))
    has_gap = np.diff(shares).max() > max(_GAP_SPACINGS * even[1], _GAP_SHARE)
    return not has_gap and bool(np.abs(shares - even).max() <= _MOST_DRIFT)
