"""The one statement of a study's errors: what it states, and a prior for each term that it leaves.

Every model kind, sampler and covariance algorithm reads this, and none adds a term of its own.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import Prior, prior_from_keys
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.inputs import known_value
from thermal_pymc.study.instruments import term_of
from thermal_pymc.study.logging_pattern import is_evenly_logged
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.sensor import UnknownNoise

DENSE_FIELD = 8  # sensors in each experiment
_MOST_SEPARATE_NOISES = 12


def log_normal(median: float, sigma: float) -> Prior:
    return Prior("LogNormal", (("mu", float(np.log(median))), ("sigma", sigma)))


def uniform(lower: float, upper: float) -> Prior:
    return Prior("Uniform", (("lower", lower), ("upper", upper)))


def log_about(size: float) -> Prior:
    """Of the logarithm of a size that is as likely to be under `size` as over it.

    Half of it lies within a factor of 2.4. Its tails are so heavy that a few readings can take the
    size a thousand times further.
    """
    return Prior("StudentT", (("nu", 4.0), ("mu", float(np.log(size))), ("sigma", 1.2)))


class Term(NamedTuple):
    """A key under `[errors]`: what it is, the prior that is assumed, and what it may be."""

    meaning: str
    assumed: Prior
    spec: InputSpec


_SHARE = InputSpec("", 0.0, 1.0, may_be_least=True)
_SIZE, _POSITIVE = InputSpec("", 0.0, may_be_least=True), InputSpec("", 0.0)
TERMS = {
    "noise_share": Term("share of the noise's variance that is correlated", uniform(0, 1), _SHARE),
    "noise_time": Term("how long that lasts, in records", log_normal(0.02, 1.5), _POSITIVE),
    "discrepancy": Term("the model's error, as a share of the rise", log_normal(0.01, 1.5), _SIZE),
    "discrepancy_time": Term("how long that lasts, in records", log_normal(0.15, 0.8), _POSITIVE),
    "ripple": Term("a rougher error, as a share of the peak rise", log_normal(0.003, 1.5), _SIZE),
    "ripple_time": Term("how long that lasts, in records", log_normal(0.15, 0.8), _POSITIVE),
    "offset": Term(
        "a bias that is not stated, as a share of the peak rise", log_normal(0.001, 1.5), _SIZE
    ),
    "joint_time": Term(
        "how long the verdict's discrepancy lasts, in records", log_normal(0.5, 0.8), _POSITIVE
    ),
    "frequency": Term(
        "where the discrepancy's spectrum falls, in half-waves", log_normal(2, 1), _POSITIVE
    ),
    "smoothness": Term("how steeply it falls", uniform(1, 2.5), _POSITIVE),
    "own": Term(
        "share of the discrepancy that is each experiment's own",
        Prior("Beta", (("alpha", 0.5), ("beta", 2.0))),
        _SHARE,
    ),
    "common": Term("share of the rest that no test setting changes", uniform(0, 1), _SHARE),
    "surrogate": Term("factor on the surrogate's held-out error", log_normal(1, 0.3), _POSITIVE),
    "truncation": Term("factor on what its components leave out", log_normal(1, 0.7), _POSITIVE),
    "surrogate_common": Term("share of its error that no setting changes", uniform(0, 1), _SHARE),
    "latent": Term("the diagonal likelihood's error, as a share", log_normal(0.03, 2), _POSITIVE),
    "scale": Term("factor on the given covariance's sd", log_normal(1, 0.5), _POSITIVE),
}
# The verdict learns the logarithms of these sizes, under priors of its own that no study can state:
# one that ruled out a large error would settle the question beforehand.
_LOGGED = {f"log_{key}": f"log of {TERMS[key].meaning}" for key in ("discrepancy", "ripple")}
_MOST_LOG_SHARE = 4.0  # an error of 50 rises is as bad as any larger one, which might overflow
SURROGATE_TERMS = {"surrogate", "truncation", "surrogate_common"}


@dataclass(frozen=True)
class ErrorModel:
    """How readings may differ from the model, beyond each sensor's stated error.

    Attributes
    ----------
    likelihood, algorithm
        As under `[calibrate]`.
    terms
        The value or prior of each term in use, by its variable's name, `error_…`.
    assumed
        The terms that the study did not state.
    stated_discrepancy
        The size of the discrepancy that the verdict sets against the model.
    scales
        What each sensor's errors are shares of, if not its rise.
    covariance
        The matrix of the `full` likelihood.
    """

    likelihood: str
    algorithm: str
    terms: Mapping[str, float | Prior]
    assumed: frozenset[str]
    stated_discrepancy: Size | None = None
    scales: Mapping[str, float] = field(default_factory=dict)
    covariance: np.ndarray | None = None

    @property
    def priors(self) -> dict[str, Prior]:
        return {name: term for name, term in self.terms.items() if isinstance(term, Prior)}

    def has(self, key: str) -> bool:
        return f"error_{key}" in self.terms or f"error_log_{key}" in self.terms

    def value(self, key: str, values: Mapping[str, Any], absent: float = 0.0) -> Any:
        """A term at `values`, which hold numbers or graphs for those that have priors."""
        if (logged := f"error_log_{key}") in self.terms:
            return np.e ** values[logged].clip(-np.inf, _MOST_LOG_SHARE)
        term = self.terms.get(name := f"error_{key}", absent)
        return values[name] if isinstance(term, Prior) else np.asarray(term)

    def described(self) -> list[dict[str, Any]]:
        """A row for each term: its variable, what it is, its prior and whether that is assumed."""
        meanings = {key: term.meaning for key, term in TERMS.items()} | _LOGGED
        return [
            {
                "term": name,
                "meaning": meanings.get(name.removeprefix("error_"), "a sensor's noise"),
                "prior": _in_words(term),
                "assumed": name in self.assumed,
            }
            for name, term in self.terms.items()
        ]


@dataclass(frozen=True)
class ErrorStatement:
    """A study's errors, from which each question takes the terms that it needs.

    `stated` has the keys under `[errors]`, and `defaults` any that replace the usual assumptions.
    """

    experiments: Sequence[Experiment]
    likelihood: str
    algorithm: str
    stated: Mapping[str, float | Prior] = field(default_factory=dict)
    defaults: Mapping[str, Prior] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    covariance: np.ndarray | None = None

    def for_calibration(self, has_surrogate: bool) -> ErrorModel:
        keys = (
            self._binned(has_surrogate)
            if self.algorithm == "binned"
            else self._spectral(has_surrogate)
        )
        model = self._model(self.likelihood, self.algorithm, keys if self.experiments else [])
        return replace(model, scales=self.scales, covariance=self.covariance)

    def for_verdict(self, has_surrogate: bool, discrepancy: Size | None = None) -> ErrorModel:
        """The model as it stands or, with a `discrepancy`, its rival."""
        keys = ["noise_share", "noise_time"] + ["joint_time"] * bool(discrepancy)
        model = self._model("latent", "binned", keys + ["surrogate"] * has_surrogate)
        return replace(model, stated_discrepancy=discrepancy)

    def for_adequacy(self, has_surrogate: bool, share: float) -> ErrorModel:
        """With a discrepancy of unknown size, which is about that `share` of the rise."""
        # A ripple is a share of the peak rise, and so counts for more in a trace's RMS.
        sizes = {"log_discrepancy": log_about(0.8 * share), "log_ripple": log_about(0.3 * share)}
        keys = ["noise_share", "noise_time", *sizes, "discrepancy_time", "ripple_time"]
        statement = replace(self, defaults={**self.defaults, **sizes})
        return statement._model("latent", "binned", keys + ["surrogate"] * has_surrogate)

    def refuse_unused(self, used: Collection[str]) -> None:
        """Every key under `[errors]` must be one of the terms in `used`."""
        for key in self.stated:
            if f"error_{key}" not in used:
                remedy = "remove it"
                if usable := [name for name in TERMS if f"error_{name}" in used]:
                    remedy += f", or choose from {', '.join(usable)}"
                raise InputError(f"errors.{key}: this likelihood has no such term; {remedy}")

    def _binned(self, has_surrogate: bool) -> list[str]:
        keys = ["offset"] * self._has_offsets + ["surrogate"] * has_surrogate
        if self.likelihood != "latent":
            return keys
        sizes, times = ["discrepancy", "ripple"], ["discrepancy_time", "ripple_time"]
        return ["noise_share", "noise_time", *sizes, *times, *keys]

    def _spectral(self, has_surrogate: bool) -> list[str]:
        if self.likelihood == "diagonal":
            return ["latent"]
        are_several = sum(not each.held_out.all() for each in self.experiments) > 1
        has_traces = any(len(t) > 1 for each in self.experiments for t in each.traces.values())
        keys = ["scale"] * (self.likelihood == "full") + ["surrogate", "truncation"] * has_surrogate
        if self.likelihood == "latent" or self._has_offsets:
            keys += ["discrepancy"]
            keys += ["frequency", "smoothness"] * (self.likelihood == "latent" and has_traces)
            keys += ["common", "own"] * are_several
        return keys + ["surrogate_common"] * (has_surrogate and are_several)

    @property
    def _has_offsets(self) -> bool:
        sensors = (sensor for each in self.experiments for sensor in each.sensors.values())
        return any(sensor.has_offset(self.likelihood) for sensor in sensors)

    def _model(self, likelihood: str, algorithm: str, keys: Sequence[str]) -> ErrorModel:
        usual = {key: term.assumed for key, term in TERMS.items()}
        chosen = {**usual, **self.defaults, **self.stated}
        terms = {f"error_{key}": chosen[key] for key in keys}
        assumed = {f"error_{key}" for key in keys if key not in self.stated}
        sensors = (sensor for each in self.experiments for sensor in each.sensors.values())
        for noise in (sensor.noise for sensor in sensors):
            if noise and noise.prior and likelihood not in ("diagonal", "full"):
                terms[noise.name] = noise.prior
                assumed |= {noise.name} if noise.is_assumed else set()
        return ErrorModel(likelihood, algorithm, terms, frozenset(assumed))


def read_errors(
    keys: schema.StudySection, conditions: Sequence[Experiment], may_have_surrogate: bool
) -> ErrorStatement:
    """`conditions` are the experiments, and then the compliance case if there is one."""
    section = keys.calibrate or schema.CalibrateSection()
    likelihood = section.likelihood or "latent"
    experiments = conditions[: len(conditions) - bool(keys.compliance)]
    obstacle = "there are material tests" if keys.materials else _why_not_spectral(conditions)
    traces = (trace for each in experiments for trace in each.traces.values())
    if likelihood == "latent" and not all(is_evenly_logged(t.time.to_numpy()) for t in traces):
        obstacle = obstacle or "the readings are unevenly spaced"
    algorithm = section.algorithm or ("spectral" if likelihood == "diagonal" else None)
    if algorithm == "spectral" and obstacle:
        raise InputError(f"calibrate: the spectral algorithm cannot serve, since {obstacle}")
    if algorithm == "binned" and likelihood == "diagonal":
        raise InputError("calibrate: the diagonal likelihood is spectral; remove `algorithm`")
    if algorithm is None:
        is_dense = min((len(each.sensors) for each in experiments), default=0) >= DENSE_FIELD
        algorithm = "spectral" if is_dense and not obstacle else "binned"
    statement = ErrorStatement(experiments, likelihood, algorithm, read_terms(keys))
    used = {*statement.for_calibration(may_have_surrogate).terms}
    if keys.rivals or keys.validation or "joint_time" in keys.errors:
        used |= {*statement.for_verdict(may_have_surrogate, Size(1.0)).terms}
    if keys.validation and keys.validation.joint:
        used |= {*statement.for_adequacy(may_have_surrogate, 1.0).terms}
    statement.refuse_unused(used)
    return statement


def read_terms(keys: schema.StudySection) -> dict[str, float | Prior]:
    return {key: _stated_term(key, written) for key, written in keys.errors.items()}


def with_named_noises(experiments: Sequence[Experiment]) -> list[Experiment]:
    """The experiments, with a name and a prior for each noise that is to be learnt.

    A stated prior on one sensor is one unknown wherever it is written, unless it is
    `per_experiment`. With none, each entry's sensor has its own, or each sensor's name does if
    that would make too many. A trace that is wholly held out takes the noise of one that is fitted.
    """
    unknown = {
        (index, name): sensor.noise.prior
        for index, each in enumerate(experiments)
        for name, sensor in each.sensors.items()
        if sensor.noise
    }
    fitted = {
        (index, name): values.to_numpy()
        for index, name in unknown
        if len(values := experiments[index].traces[name].query("not held_out").observed)
    }
    entries = {(experiments[index].entry, name) for index, name in fitted}

    def owner(index: int, name: str) -> Hashable:
        prior = unknown[index, name]
        if (index, name) not in fitted and not (prior and prior.per_experiment):
            alike = [trace for trace in fitted if unknown[trace] == prior]
            index, name = min(alike, key=lambda trace: trace[1] != name, default=(index, name))
        if prior:
            return name, prior, prior.per_experiment and index
        return name, None, len(entries) <= _MOST_SEPARATE_NOISES and experiments[index].entry

    sharing: dict[Any, list[tuple[int, str]]] = defaultdict(list)
    for trace in unknown:
        sharing[owner(*trace)].append(trace)
    sensors = [dict(each.sensors) for each in experiments]
    for (name, prior, *_), traces in sharing.items():
        label = term_of("error_sigma", name)
        namesakes = [group for key, group in sharing.items() if key[0] == name]
        label += f"_{namesakes.index(traces) + 1}" if len(namesakes) > 1 else ""
        readings = [fitted[trace] for trace in traces if trace in fitted]
        readings = readings or [experiments[i].traces[n].observed.to_numpy() for i, n in traces]
        span = max(np.ptp(values) or np.abs(values).max() for values in readings) or 1.0
        noise = UnknownNoise(prior or log_normal(0.01 * span, 2.0), label, prior is None)
        for index, sensor in traces:
            sensors[index][sensor] = replace(sensors[index][sensor], noise=noise)
    return [replace(each, sensors=own) for each, own in zip(experiments, sensors, strict=True)]


def _stated_term(key: str, written: Any) -> float | Prior:
    if key not in TERMS:
        raise InputError(f"errors: unknown key {key!r}; {suggestion(key, TERMS)}")
    with at_place(f"errors.{key}"):
        if not isinstance(written, schema.PriorSection):
            return known_value(written, TERMS[key].spec, None)
        if written.per_experiment:
            raise InputError("all experiments share an error term; remove per_experiment")
        return prior_from_keys(written.written(), TERMS[key].spec)


def _why_not_spectral(conditions: Sequence[Experiment]) -> str | None:
    """Cosines of a trace diagonalise only errors that are the same all along it."""
    experiments = [each for each in conditions if each.readings.notnull().any()]
    if any(prior.per_experiment for each in conditions for prior in each.priors.values()):
        return "specimens differ"
    for each in experiments:
        if each.measured or (each.own and len(experiments) > 1):
            return f"{each.name!r} has unknowns or measurements of its own"
        for name, sensor in each.sensors.items():
            error = sensor.error
            if error.sigma.relative or error.bias.relative or error.is_per_reading:
                return f"the error of {name!r} changes along its trace"
            if sensor.lag or sensor.start or sensor.gain_input:
                return f"{name!r} has a lag, a gain or an uncertain start"
    return None


def _in_words(term: float | Prior) -> str:
    if not isinstance(term, Prior):
        return f"fixed at {term:g}"
    if term.dist != "LogNormal" or term.lower > 0 or np.isfinite(term.upper):
        return str(term)
    mu, sigma = dict(term.parameters).values()
    return f"log-normal: {np.exp(mu):.3g}, within a factor of {np.exp(sigma):.2g} either way (1 sd)"
