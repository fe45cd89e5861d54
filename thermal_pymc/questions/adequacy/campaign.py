"""The network behind the verdict: a calibration's, with its own prior on the discrepancy's size."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from thermal_pymc.networks.binned.covariance import Binned
from thermal_pymc.networks.binned.trace import Trace
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.study.prepared import PreparedStudy

_SLACK = 1.5  # on the scatter's standard error, since a noise may change along its trace


class AdequacyCampaign(Campaign):
    """The discrepancy's prior is centred on that `share` of the rise. No reading is held out."""

    covariance: Binned
    is_about_inputs = False

    def __init__(self, prepared: PreparedStudy, share: float) -> None:
        errors = prepared.study.errors.for_adequacy(bool(prepared.surrogates), share)
        super().__init__(prepared, errors)

    def shared_log_likelihood(self, shared: Mapping[str, Any]) -> Any:
        """With what the scatter of dense traces says of their stated noise.

        Noise that shows from one reading to the next cannot also be a slow drift, which would
        excuse an error of its own size. So a draw whose noise would scatter less than is seen is
        unlikely. One that would scatter more is not, since a noise may be overstated.

            log L = −½ Σ (max(seen − expected, 0) / its standard error)²,   over the traces
        """
        total, terms = super().shared_log_likelihood(shared), self.covariance.terms
        rows = []
        for trace in self._with_stated_noise():
            squares, freedom, parts = trace.scatter
            stated = parts @ terms.mask("white")
            noises = parts * terms.mask("white", "correlated")
            row = np.r_[min(squares / freedom, stated), noises] / stated
            rows.append(row * np.sqrt(freedom / 2) / _SLACK)
        if not rows:
            return total
        seen, noises = np.array(rows)[:, 0], np.array(rows)[:, 1:]  # traces, and traces × parts
        expected = (pt.as_tensor(terms.weights(shared, pt)) * noises).sum(-1)
        return total - 0.5 * (pt.maximum(seen - expected, 0) ** 2).sum()

    def _with_stated_noise(self) -> Iterator[Trace]:
        for member in self.covariance.members:
            for name, trace in member.traces.items():
                if trace.scatter.freedom and not member.experiment.sensors[name].noise:
                    yield trace
