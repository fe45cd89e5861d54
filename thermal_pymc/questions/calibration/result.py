"""What a calibration found: parameters, predictions, and reasons for doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.convergence import convergence_table, mean_error, scalars
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration import bands, doubts, solver_check
from thermal_pymc.questions.calibration.checks.doubt import Doubt
from thermal_pymc.questions.calibration.checks.review import review
from thermal_pymc.questions.calibration.checks.screened import screening_flags
from thermal_pymc.questions.calibration.prediction import predict_conditions
from thermal_pymc.questions.calibration.sampling import thinned_draws
from thermal_pymc.questions.calibration.surrogate_check import SurrogateCheck
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.new_conditions import read_conditions
from thermal_pymc.study.study import Study
from thermal_pymc.tensors.threads import one_blas_thread

_LEVEL_WITHOUT_A_STUDY = 0.9
_MOST_SOLVER_INFLUENCE = 1.0


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """What `calibrate` returns, for every kind of model.

    Attributes
    ----------
    model, idata
        The plain PyMC model, and its ArviZ result.
    parameters, others : pandas.DataFrame
        The shared inputs, and the error terms and each specimen's own values.
    bands, scores : pandas.DataFrame
        Each reading beside its prediction, and how well they agree.
    assumptions : pandas.DataFrame
        The prior of each error term, and whether it was assumed.
    converged : bool
        Whether the answer can be used at all.
    flags : list of str
        The reasons to doubt it, each with its cause and remedy. A sound study has none.

    Examples
    --------
    Here the readings are synthetic, with k = 0.06, and the prior rules that out.

    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> k = {"dist": "Uniform", "lower": 0.07, "upper": 0.1}
    >>> readings = pd.DataFrame({"time": [100, 200, 300], "face": [97.8, 128.0, 151.2]})
    >>> test = {"data": readings, "sensors": {"face": {"depth": 0}}, "error": {"sigma": 0.3}}
    >>> study = tp.Study(
    ...     model={"kind": "slab"},
    ...     inputs={"initial": 25, "q": 1000, "k": k, "rho_c": 4e5, "thickness": "25 mm"},
    ...     experiments=[test],
    ...     calibrate={"likelihood": "independent"},
    ... )
    >>> result = tp.calibrate(study, random_seed=1, progressbar=False)
    >>> result.flags[0].split(",")[0]
    'The posterior of k is piled against its lower bound of 0.07'
    """

    campaign: Campaign
    idata: Result
    check: SurrogateCheck | None = None

    @property
    def study(self) -> Study:
        return self.campaign.study

    @property
    def model(self) -> pm.Model:
        return self.campaign.model

    @property
    def priors(self) -> Mapping[str, Prior]:
        """Of each parameter that all experiments share."""
        return self.campaign.stated

    @property
    def level(self) -> float:
        return self.study.level

    @cached_property
    def units(self) -> dict[str, str]:
        units = dict(self.study.input_units)
        for name, (of, prior) in self.campaign.populations.items():
            units[name] = units[of] if prior.dist == "Normal" else ""
        return units

    @property
    def surrogate(self) -> Surrogate | None:
        """The one that was sampled, if there is one; with several histories, the first's."""
        return next(iter(self.campaign.prepared.surrogates.values()), None)

    @property
    def next_runs(self) -> pd.DataFrame:
        """The inputs to run next, if a table of runs is too coarse where the posterior lies."""
        return self.check.next_runs if self.check else pd.DataFrame()

    @cached_property
    def posterior(self) -> xr.Dataset:
        return groups_of(self.idata)["posterior"]

    @cached_property
    def _solver(self) -> solver_check.SolverCheck:
        return solver_check.checked(self.campaign, self.thinned(solver_check.DRAWS))

    @property
    def solver_influence(self) -> float:
        """By how many standard deviations a mesh, or interpolating outputs, moves the posterior."""
        return self._solver.influence

    @property
    def failure(self) -> str | None:
        """Why the posterior cannot be believed, however well it was sampled."""
        if self.check and self.check.failure:
            return self.check.failure
        if not self.solver_influence < _MOST_SOLVER_INFLUENCE:
            return doubts.solver_effect(self.campaign, self.solver_influence)
        return None

    @cached_property
    def converged(self) -> bool:
        """Whether the sampler converged, and any surrogate or mesh passed its check."""
        if self.failure:
            return False
        if "converged" in self.posterior.attrs:
            return bool(self.posterior.attrs["converged"])
        return bool(convergence_table(self.posterior, None).converged.all())

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Mean, sd and 90 % interval of each parameter, and whether the data `informed` it.

        They did if its sd fell below 0.85 of the prior's, or its mean moved by 0.3 prior sd.
        """
        table, assumed = self._summary(list(self.priors)), self.study.assumed
        mean, sd = np.reshape([(p.mean, p.sd) for p in self.priors.values()], (-1, 2)).T
        return table.assign(
            sd_over_prior=table.sd / sd,
            informed=(table.sd < 0.85 * sd) | (abs(table["mean"] - mean) > 0.3 * sd),
            unit=[self.units.get(name, "") for name in self.priors],
            prior=[f"{p}{', assumed' * (name in assumed)}" for name, p in self.priors.items()],
        )

    @cached_property
    def others(self) -> pd.DataFrame:
        """The same for the error terms and each specimen's own values."""
        table = self._summary([rv.name for rv in self.model.free_RVs if rv.name not in self.priors])
        terms = self.assumptions
        priors = terms.prior + terms.assumed.map({True: ", assumed", False: ""})
        return table.assign(prior=priors.reindex(table.index, fill_value=""))

    @cached_property
    def assumptions(self) -> pd.DataFrame:
        """Each error term's `meaning` and `prior`, and whether that was `assumed` or stated."""
        columns = ["term", "meaning", "prior", "assumed"]
        return pd.DataFrame(self.campaign.errors.described(), columns=columns).set_index("term")

    @cached_property
    def bands(self) -> pd.DataFrame:
        """A row for each reading.

        `simulator` is the calibrated model alone, and `discrepancy` the reading less that. `mean`,
        `lower` and `upper` predict the reading, with every error.
        """
        table = bands.bands_of(self.campaign, self.thinned(bands.DRAWS), self.check)
        return table.rename(columns={"time": self.study.axis})

    @cached_property
    def scores(self) -> pd.DataFrame:
        """How well `all` readings, those `fitted` and those `held out` are matched."""
        return bands.scores_of(self.bands)

    @property
    def discretisation_error(self) -> float:
        """The solver's largest error in any reading, at the posterior's mean and a few draws."""
        return self._solver.error

    @cached_property
    def doubts(self) -> list[Doubt]:
        """What the readings say against the result. `flags` has these in words."""
        return review(self.campaign, self.thinned, self.check)

    @cached_property
    def flags(self) -> list[str]:
        """Reasons to doubt the result, in words."""
        return [*self.flags_of_fit, *screening_flags(self.study)]

    @cached_property
    def flags_of_fit(self) -> list[str]:
        """Those of `flags` that were not already among the study's `cautions` when it was read."""
        draws = self.thinned(bands.DRAWS)
        return [
            *doubts.of_sampler(self.converged, self.posterior.attrs, self.failure),
            *doubts.of_solver(self.campaign, self._solver),
            *doubts.of_runs(self.campaign, draws),
            *doubts.of_surrogate(self.check, self.study.temperature_unit),
            *(doubt.flag for doubt in self.doubts),
        ]

    def predict(
        self,
        inputs: Mapping[str, Any] | pd.DataFrame | None = None,
        *,
        sensors: Any = None,
        times: Any = None,
        positions: Any = None,
        level: float | None = None,
        draws: int = 500,
        random_seed: int = 0,
    ) -> xr.Dataset:
        """Predict a new specimen in a test that has not been run, with every error.

        Parameters
        ----------
        inputs : mapping, optional
            As an experiment's `inputs`: numbers, priors and histories, which add to the shared ones
            or replace them. A Series indexed by time is a history too. An input that is left out
            is the experiments', if they agree on it. A list of values predicts a test for each.
        sensors : mapping or list, optional
            As an experiment's `sensors`, or names of the study's. By default, all of the study's.
        times, positions : sequence, optional
            Whichever the model runs along. By default the whole of a new measured history, or else
            those of the readings.
        level : float, optional
            The share of readings that the band holds. By default the study's, or 0.9 without one.
        draws, random_seed : int
            How many draws of the posterior to use, and the seed of the errors.

        Returns
        -------
        xarray.Dataset
            Over `sensor` and `time`. `mean`, `sd`, `lower` and `upper` describe what the sensor
            would read. `model` is the calibrated model alone, with `model_sd`, `model_lower` and
            `model_upper`. `attrs["extrapolated"]` is 1 outside the tests, and `attrs["flags"]`
            gives every doubt in words. Several tests add a first axis, `experiment`. So does a
            surrogate without a study, whose answer by default has the shape of its runs.

        Examples
        --------
        >>> import thermal_pymc as tp
        >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
        >>> result = tp.calibrate(study)
        >>> new = result.predict({"q": 3500, "thickness": "19 mm"}, sensors=["face"], times=[500])
        >>> new["mean"].dims, new.attrs["extrapolated"]
        (('sensor', 'time'), 1)
        """
        study = self.study
        if level is None:
            level = _LEVEL_WITHOUT_A_STUDY if study.is_bare else self.level
        if not 0 < level < 1 or draws < 2:
            raise InputError("level is a probability between 0 and 1, and draws is at least 2")
        asked, other = (times, positions) if study.axis == "time" else (positions, times)
        if other is not None:
            raise InputError(f"this model runs along {study.axis}; give `{study.axis}s`")
        is_like_runs = study.is_bare and sensors is None and asked is None
        if is_like_runs:
            sensors, asked = study.model.sensors, self._layout.columns.time.unique()
        tests, is_several = self._tests(inputs)
        rng, each = np.random.default_rng(random_seed), []
        with one_blas_thread():
            for given, like in tests.values():
                campaign = self.campaign
                conditions = read_conditions(
                    campaign.prepared, campaign.own, given, sensors, asked, like
                )
                arguments = self.thinned, draws, level, rng, is_like_runs
                each.append(predict_conditions(campaign, conditions, *arguments))
        flags = [*self.flags, *(flag for one in each for flag in one.attrs["flags"])]
        attrs = {
            "level": level,
            "converged": int(self.converged),
            "extrapolated": max(one.attrs["extrapolated"] for one in each),
            "flags": "\n".join(dict.fromkeys(flags)),
            "assumed": ", ".join(self.assumed_terms),
        }
        result = each[0]
        if is_like_runs:
            each = [one.map(self._like_runs) for one in each]
        if is_several or is_like_runs:
            result = xr.concat(each, pd.Index(list(tests), name="experiment"), join="inner")
        # `bands` calls the model alone `simulator`.
        return result.assign(simulator=result["model"]).drop_attrs().assign_attrs(attrs)

    @property
    def assumed_terms(self) -> list[str]:
        return [name for name in self.campaign.errors.terms if name in self.campaign.errors.assumed]

    def thinned(self, count: int) -> dict[str, np.ndarray]:
        """`count` draws of each free variable, spread over the chains."""
        return thinned_draws(self.campaign, self.idata, count)

    def __repr__(self) -> str:
        table = self.parameters.drop(columns="prior").to_string(float_format="{:.4g}".format)
        return "\n".join([*self.flags, table, *self._assumed_in_words])

    def _repr_html_(self) -> str:
        def lines(title: str, texts: list[str]) -> str:
            with pd.option_context("display.max_colwidth", None):
                return pd.DataFrame({title: texts}).to_html(index=False) if texts else ""

        table = self.parameters.to_html(float_format="{:.4g}".format)
        return lines("flags", self.flags) + table + lines("assumed", self._assumed_in_words)

    @property
    def _assumed_in_words(self) -> list[str]:
        listed = ", ".join(self.assumed_terms)
        return [f"Assumed priors, which `assumptions` lists: {listed}."] if listed else []

    def _tests(self, inputs: Any) -> tuple[dict[Any, tuple[dict, Sequence[Experiment]]], bool]:
        """For each test to predict, its inputs and the experiments that supply the rest.

        With no inputs at all, and experiments that differ, each of those is repeated.
        """
        experiments = self.study.experiments
        if inputs is None:
            stated = {
                (each.load, *map(each.inputs.get, self.study.model.inputs)) for each in experiments
            }
            if len(stated) > 1 or self.study.is_bare:
                return {each.name: ({}, [each]) for each in experiments}, True
        if isinstance(inputs, pd.DataFrame):
            inputs = inputs.to_dict("list")
        if not isinstance(inputs := {} if inputs is None else inputs, Mapping):
            raise InputError('give `inputs` as a dict, such as {"q": 3000}')
        lists = {n: v for n, v in inputs.items() if isinstance(v, list | tuple | np.ndarray)}
        counts = {np.size(values) for values in lists.values()} - {1}
        if len(counts) > 1 or 0 in counts:
            raise InputError("give each input one value, or equally many: one for each test")
        count = max(counts, default=1)
        columns = {name: np.resize(np.asarray(v, object), count) for name, v in lists.items()}
        rows = ({**inputs, **{name: v[row] for name, v in columns.items()}} for row in range(count))
        return {row: (given, experiments) for row, given in enumerate(rows)}, bool(lists)

    @property
    def _layout(self) -> Any:
        assert isinstance(self.study.model, Emulated)
        return self.study.model.emulator.layout

    def _like_runs(self, values: xr.DataArray) -> xr.DataArray:
        columns = self._layout.columns
        picks = {name: xr.DataArray(columns[name].to_numpy()) for name in ("sensor", "time")}
        return self._layout.unstack(values.sel(picks).values)

    def _summary(self, names: list[str]) -> pd.DataFrame:
        rows = {
            label: (draws.mean(), mean_error(draws), draws.std(), *np.quantile(draws, [0.05, 0.95]))
            for label, draws in (scalars(self.posterior, names) if names else ())
        }
        columns = ["mean", "mean_mcse", "sd", "lower_90", "upper_90"]
        return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("parameter")
