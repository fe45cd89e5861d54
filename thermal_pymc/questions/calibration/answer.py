"""The calibration, as one of a run's answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from thermal_pymc.models.surrogates.sobol import sobol_indices
from thermal_pymc.questions.calibration.calibrate import calibration_of
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.inquiry import Answer, Inquiry, records
from thermal_pymc.questions.metrics import material_trends


def answer(inquiry: Inquiry) -> "CalibrationAnswer":
    return CalibrationAnswer(inquiry.once(calibration_of))


@dataclass(frozen=True)
class CalibrationAnswer(Answer):
    result: Calibration

    @cached_property
    def trends(self) -> pd.DataFrame:
        return material_trends(self.result.study)

    @property
    def failures(self) -> list[str]:
        convergence = self.result.posterior.attrs["convergence"]
        return [] if self.result.converged else [f"The calibration has {convergence}."]

    @property
    def flags(self) -> list[str]:
        """A report gives the study's cautions by themselves, so these leave out bad readings."""
        return self.result.flags_of_fit

    def summary(self) -> dict[str, Any]:
        result, attrs = self.result, self.result.posterior.attrs
        summary = {key: attrs[key] for key in ("method", "convergence", "max_r_hat", "min_ess")} | {
            "converged": result.converged,
            "likelihood": result.campaign.errors.likelihood,
            "algorithm": result.campaign.errors.algorithm,
            "parameters": records(result.parameters.reset_index()),
            "uninformed": list(result.parameters.query("not informed").index),
            "others": records(result.others.reset_index()),
            "assumptions": records(result.assumptions.reset_index()),
            "level": result.level,
            "scores": records(result.scores.reset_index()) if result.study.experiments else [],
            "materials": records(self.trends),
            "flags": result.flags,
            "discretisation_error": result.discretisation_error,
            "surrogate": None,
            "file": "calibration.nc",
        }
        return {"calibration": summary | self._of_surrogate}

    def files(self) -> dict[str, Any]:
        result = self.result
        files = {"calibration.nc": result.idata}
        if result.study.experiments:
            files["bands.nc"] = result.bands
        for number, surrogate in enumerate(result.campaign.prepared.surrogates.values(), start=1):
            files["surrogate.nc" if number == 1 else f"load-{number}-surrogate.nc"] = surrogate
        if len(result.next_runs):
            files["next-runs.csv"] = result.next_runs
        return files

    @cached_property
    def _of_surrogate(self) -> dict[str, Any]:
        result, prepared = self.result, self.result.campaign.prepared
        if (surrogate := result.surrogate) is None:
            return {}
        about = {"kind": surrogate.kind, "runs": len(surrogate.design)}
        about |= {"components": surrogate.components} | surrogate.check
        # The indices are over the priors, which only the first surrogate spans.
        first = next(iter(replace(prepared, models=prepared.outlines).surrogates.values()))
        known = {name: p for name, p in result.priors.items() if name in first.input_names}
        trainings = result.check.trainings if result.check else prepared.trainings
        failed = pd.concat([training.runs.failed for training in trainings.values()])
        return {
            "surrogate": about | (result.check.summary() if result.check else {}),
            "sobol": records(sobol_indices(first, known).reset_index(names="input")),
            "failed_runs": records(failed.assign(run=failed.index + 1)),
        }
