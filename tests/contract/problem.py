"""One problem that is linear in its unknown, as a study of every kind and as a dense normal."""

import sys
import warnings
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.linalg import block_diag
from scipy.signal import lfilter

import thermal_pymc as tp
from tests.contract import dense
from tests.studies import normal
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.networks.campaign import calibration_campaign
from thermal_pymc.tensors.graphs import NumpyFunction

KINDS = ["slab", "wall", "battery", "python", "python-gp", "pytensor", "command", "runs"]
SURROGATES = ["python-gp", "command", "runs"]
SENSOR = "stack_middle"  # the battery's sensors have fixed names
GRID = np.arange(0.0, 121, 2)  # where the simulators give their outputs
SLAB = {"k": 0.5, "rho_c": 1e6, "thickness": 0.005}
DEPTH = 0.001
# With no melting, no radiation and constant properties, its rise is linear in the heat.
BATTERY = {
    "burn_time": 30,
    "pellet_k": 8,
    "pellet_rho_c": 2.8e6,
    "cell_k": 1.2,
    "cell_rho_c": 2.4e6,
    "latent_heat": 1e-6,
    "melting_point": 350,
    "wrap_k": 0.08,
    "pad_k": 0.12,
    "insulation_k_ratio": 1,
    "insulation_rho_c": 3e5,
    "can_k": 16,
    "can_rho_c": 3.9e6,
    "h": 10,
    "emissivity": 1e-12,
}
# Away from 20 degrees it has a wave, which a surrogate over several experiments cannot follow.
FUNCTION = """
import math
def temperature(q, initial):
    def rise(t):
        return 0.025 * -math.expm1(-t / (20 + initial)) + 3e-4 * math.sin(t * (initial - 20) / 100)
    return [initial + q * rise(t) for t in range(0, 121, 2)]
"""
PROGRAM = f"""{FUNCTION}
import sys
rows = [f"{{2 * i}} {{value!r}}" for i, value in enumerate(temperature(*map(float, sys.argv[1:])))]
with open("out.txt", "w") as file:
    file.write("\\n".join(["time {SENSOR}", *rows]))
"""
BINNED = {
    "noise_share": 0.35,
    "noise_time": 0.05,
    "discrepancy": 0.02,
    "discrepancy_time": 0.2,
    "ripple": 0.008,
    "ripple_time": 0.1,
    "offset": 0.012,
}
SPECTRAL = {"discrepancy": 0.02, "frequency": 3.0, "smoothness": 1.4, "common": 0.6, "own": 0.25}
OF_SURROGATE = {"surrogate": 1.6, "truncation": 0.7, "surrogate_common": 0.45}


def function_rise(times, initial, library=np):
    wave = library.sin(times * (initial - 20) / 100)
    return 0.025 * -library.expm1(-times / (20 + initial)) + 3e-4 * wave


def graph(q, initial):
    return initial + q * function_rise(GRID, initial, pt)


def slab_rise(times):
    """For a unit flux (Carslaw and Jaeger's series)."""
    k, rho_c, thickness = SLAB.values()
    x, n = DEPTH / thickness, np.arange(1, 201)
    age = k * times / (rho_c * thickness**2)
    modes = np.exp(-np.outer(age, (n * np.pi) ** 2)) @ (np.cos(n * np.pi * x) / n**2)
    return (times > 0) * thickness / k * (age + 1 / 3 - x + x**2 / 2 - 2 / np.pi**2 * modes)


def share(written):
    """The share that a size such as "2%" is, or zero for one in degrees."""
    return float(written[:-1]) / 100 if isinstance(written, str) else 0.0


def size(written, rise):
    return share(written) * abs(rise) if isinstance(written, str) else written + 0 * rise


class Normal(NamedTuple):
    """The readings or their statistics, with the log density of what those hide."""

    observed: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    hidden: float = 0.0

    @property
    def residuals(self):
        return self.observed - self.mean

    @property
    def log_density(self):
        return dense.log_density(self.residuals, self.covariance) + self.hidden

    def slack(self, degrees):
        """How far an error of that size in the mean, and a jitter of 1e-6, can move the density."""
        pull = np.linalg.solve(self.covariance, self.residuals)
        return degrees * abs(pull).sum() + 1e-5 * len(pull)


@dataclass(frozen=True, eq=False)
class Problem:
    """One sensor, in an experiment at each of `initials`. `more` has further keys of the study."""

    folder: Path
    kind: str
    error: dict | None = field(default_factory=lambda: {"sigma": 0.3})
    errors: dict = field(default_factory=dict)
    likelihood: str | None = None
    algorithm: str | None = None
    lag: float | dict | None = None
    start: float | dict | None = None
    end: float | None = None
    count: int = 12
    seed: int = 0
    initials: tuple = (20.0,)
    model: dict = field(default_factory=dict)
    more: dict = field(default_factory=dict)

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def unknown(self):
        return "pellet_heat" if self.kind == "battery" else "q"

    @property
    def prior_mean(self):
        return 1e8 if self.kind == "battery" else 1000.0

    @property
    def prior_sd(self):
        return 0.05 * self.prior_mean

    def true_rise(self, times, initial=20.0):
        rise = battery_rise(times) if self.kind == "battery" else self.exact(times, initial)
        return 1.03 * self.prior_mean * rise

    @cached_property
    def tables(self):
        clock, rng = np.linspace(0, 96, self.count + 1)[1:], np.random.default_rng(self.seed)
        sigmas = 0.2 + 0.3 * (np.arange(self.count) % 3) / 2
        tables = []
        for initial in self.initials:
            true = (
                initial + self.true_rise(clock, initial) + 0.4 * np.sin(clock / 15 + initial / 30)
            )
            tables.append(pd.DataFrame({"time": clock, SENSOR: rng.normal(true, 0.3), "u": sigmas}))
        return tables

    @cached_property
    def study(self):
        is_solid = self.kind in ("slab", "wall")
        sensor = stated(depth=DEPTH if is_solid else None, lag=self.lag)
        known = {"slab": SLAB, "battery": BATTERY}.get(self.kind, {})
        unknown = {self.unknown: normal(self.prior_mean, self.prior_sd)}
        return tp.Study(
            self.folder,
            model=self._model_keys() | self.model,
            inputs=known | unknown | {"initial": self.initials[0]},
            experiments=[
                {"data": table, "sensors": {SENSOR: sensor}, "inputs": {"initial": initial}}
                | stated(error=self.error, start=self.start, end=self.end)
                for table, initial in zip(self.tables, self.initials, strict=True)
            ],
            errors=self.errors,
            calibrate=stated(likelihood=self.likelihood, algorithm=self.algorithm),
            **self.more,
        )

    @cached_property
    def prepared(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "inputs that never vary")
            return tp.prepare(self.study, progressbar=False)

    @cached_property
    def network(self):
        return tp.joint_network(self.prepared)

    def _model_keys(self):
        if self.kind in ("slab", "battery"):
            return {"kind": self.kind} | ({"tolerance": "30%"} if self.kind == "battery" else {})
        if self.kind == "wall":
            return {"kind": "wall", "layers": [SLAB], "front": {"flux": "q"}}
        if self.kind == "runs":
            return {"kind": "runs", "file": self._write_runs(), "outputs": ["T"]}
        if self.kind == "command":
            command = [sys.executable, "-S", "program.py", "{q}", "{initial}"]
            return {"kind": "command", "command": command, "output_file": "out.txt", "runs": 24}
        keys = {"kind": "python", "function": "function.py:temperature", "times": GRID.tolist()}
        others = {
            "python": {"surrogate": "none"},
            "python-gp": {"surrogate": "gp", "runs": 24},
            "pytensor": {"kind": "pytensor", "function": graph},
        }
        return keys | others[self.kind]

    def _write_runs(self):
        varies = np.ptp(self.initials) > 0
        if not (path := self.folder / f"runs-{int(varies)}.csv").exists():
            design = tp.make_design({"q": (750, 1250), "initial": (15, 75) if varies else 20}, 24)
            rows = [t + q * function_rise(GRID, t) for q, t in design[["q", "initial"]].to_numpy()]
            outputs = pd.DataFrame(rows, columns=[f"T_{time:g}" for time in GRID])
            design.join(outputs).to_csv(path, index=False)
        return path.name

    # From here on is the oracle. It asks the package only for what no formula gives: a solver's
    # temperatures, a surrogate's temperatures and error, and a dense trace's contrasts, points and
    # groups, which `test_dense_traces` holds against every reading.

    def exact(self, times, initial=20.0):
        """The rise for a unit of the unknown."""
        if self.kind in ("slab", "wall"):
            return slab_rise(times)
        return np.interp(times, GRID, function_rise(GRID, initial))

    def inputs(self, value, initial):
        known = {"slab": SLAB, "battery": BATTERY}.get(self.kind, {})
        return known | {self.unknown: value, "initial": initial}

    @property
    def place(self):
        return self.study.experiments[0].sensors[SENSOR].depth

    def rise(self, value, times, initial=20.0):
        if self.kind in ("slab", "python", "pytensor"):
            return value * self.exact(times, initial)
        model = tp.forward_model(self.prepared)
        return model.evaluate(self.inputs(value, initial), self.place, times)[0] - initial

    def shown(self, values, times, initial=20.0):
        """The rise that the sensor shows, through its lag. An absent value is the nominal one."""
        value, gain = values.get(self.unknown, self.prior_mean), values.get(f"gain_{SENSOR}", 1)
        lag = values.get(f"lag_{SENSOR}", nominal(self.lag))
        times = np.maximum(times + nominal(self.start) - self._start(values), 0)
        if not lag:
            return gain * self.rise(value, times, initial)
        fine = np.linspace(0, times.max(), 4001)
        if (key := (value, fine[-1], initial)) not in self._finely:
            self._finely[key] = self.rise(value, fine, initial)
        true = self._finely[key]
        # The trapezium rule on lag dy/dt = T − y, in steps of a fortieth of a second.
        half = fine[1] / lag / 2
        return gain * np.interp(times, fine, lfilter([half, half], [1 + half, half - 1], true))

    @cached_property
    def _finely(self):
        return {}

    def _start(self, values):
        return values.get("start_time", nominal(self.start))

    def trace(self, index):
        """The times, the readings and the column of uncertainties that are in use."""
        table, start = self.tables[index], nominal(self.start)
        table = table[table.time <= (self.end or np.inf)]
        return table.time.to_numpy() - start, table[SENSOR].to_numpy(), table.u.to_numpy()

    def noise_sd(self, values, rise, column, rounding=0.1 / 12**0.5):
        """A share of the rise with no `floor` takes that of rounding to a tenth of a degree."""
        sigma, floor = (self.error or {}).get("sigma"), (self.error or {}).get("floor", 0.0)
        if self.learns_noise:
            return values[f"error_sigma_{SENSOR}"] + 0 * rise
        if isinstance(sigma, dict):
            return np.hypot(column, floor)
        return np.hypot(size(sigma or 0.0, rise), floor or rounding * bool(share(sigma)))

    @property
    def learns_noise(self):
        sigma = (self.error or {}).get("sigma")
        is_prior = isinstance(sigma, dict) and "dist" in sigma
        return is_prior or (sigma is None and "floor" not in (self.error or {}))

    def terms(self, values):
        """The error terms that the study states, and those that have priors at `values`."""
        return self.errors | {k[6:]: v for k, v in values.items() if k.startswith("error_")}

    def normal(self, values, terms=None):
        terms = self.terms(values) if terms is None else terms
        if self.algorithm == "spectral":
            return self._spectral(values, terms)
        each = [self.binned(index, values, terms) for index in range(len(self.initials))]
        observed, mean, covariances, hidden = zip(*each, strict=True)
        return Normal(np.hstack(observed), np.hstack(mean), block_diag(*covariances), sum(hidden))

    def binned(self, index, values, terms):
        (times, readings, column), initial = self.trace(index), self.initials[index]
        sd = self.noise_sd(values, readings - initial, column)
        is_per_reading = (self.error or {}).get("sigma") == {"column": "u"}
        summary = bins = dense.averaging(len(times), sd**-2 if is_per_reading else None)
        points, quadrature, groups = times, bins, []
        if len(bins) < len(times):
            statistics, (picks, quadrature) = self._reductions[index]
            summary = np.vstack([bins, statistics.summary.toarray()[len(bins) :]])
            points, groups = times[picks], statistics.groups
        rise = self.shown({}, times, initial)
        rise *= np.sqrt(np.sum(bins @ (readings - initial) ** 2) / np.sum(bins @ rise**2))
        bias = size((self.error or {}).get("bias", 0.0), rise) / 3**0.5
        rhythm = dense.rhythm_of(summary[len(bins) :])
        errors = np.outer(bias, bias) + dense.model_error(times, times[-1], rise, terms, rhythm)
        if "surrogate" in terms:
            # It has the shape that it has at the prior's mean, and the size that it has here.
            usual, here = (
                np.trace(sum(self.surrogate_error(value, points, [initial], is_correlated=False)))
                for value in (self.prior_mean, values.get(self.unknown, self.prior_mean))
            )
            shape = sum(self.surrogate_error(self.prior_mean, times, [initial]))
            factor = len(self.initials) * terms["surrogate"] ** 2
            errors = errors + factor * here / usual * shape
        noise, hidden = dense.noise(times, sd, terms), 0.0
        if self.learns_noise:
            rough = noise + dense.ripple(times, times[-1], abs(rise).max(), terms)
            hidden = dense.scatter_log_density(times, readings, groups, rough)
        mean = quadrature @ (initial + self.shown(values, points, initial))
        return Normal(summary @ readings, mean, summary @ (noise + errors) @ summary.T, hidden)

    @cached_property
    def _reductions(self):
        members = calibration_campaign(self.prepared).covariance.members
        each = (member.traces[SENSOR].reduction for member in members)
        return [(reduction.statistics, reduction.quadrature) for reduction in each]

    def surrogate_error(self, value, times, initials, is_correlated=True):
        """The covariances of its components' error and of its remainder, averaged over tests."""
        model, place = tp.forward_model(self.prepared), np.array(self.place)
        each = [model.error(self.inputs(value, initial), place, times) for initial in initials]
        sd, first = np.sqrt(np.mean([one.variances for one in each], 0)), each[0]
        scale = np.mean([one.remainder_scale for one in each])
        among = first.correlation if is_correlated else np.eye(len(sd))
        return (
            first.basis.T @ (among * np.outer(sd, sd)) @ first.basis,
            scale * first.remainders.T @ first.remainders / len(first.remainders),
        )

    def _spectral(self, values, terms):
        traces = [self.trace(index) for index in range(len(self.initials))]
        times, count = traces[0][0], len(traces[0][0])
        readings = np.array([trace[1] for trace in traces])
        scale = abs(readings.T - self.initials).max()
        own = np.diag(self.noise_sd(values, 0 * times, None) ** 2)
        own = own + (self.error or {}).get("bias", 0.0) ** 2 / 3
        covariance = np.kron(np.eye(len(traces)), own)
        if "discrepancy" in terms:
            along = np.ones((count, count))
            if "frequency" in terms:
                along = dense.spectral_correlation(count, terms["frequency"], terms["smoothness"])
            among = dense.sharing(self.initials, terms.get("common", 0), terms.get("own", 0))
            covariance += (terms["discrepancy"] * scale) ** 2 * np.kron(among, along)
        if "surrogate" in terms:
            components, rest = self.surrogate_error(values[self.unknown], times, self.initials)
            powers = np.diag(dense.cosines(count) @ rest @ dense.cosines(count).T)
            along = terms["surrogate"] ** 2 * components
            along += terms["truncation"] ** 2 * dense.stationary(dense.band_means(powers))
            among = dense.sharing(self.initials, terms.get("surrogate_common", 0), 0)
            covariance += np.kron(among, along)
        mean = [initial + self.shown(values, times, initial) for initial in self.initials]
        return Normal(readings.ravel(), np.ravel(mean), covariance)

    def regression(self, terms=None, values=None, keep=slice(None)):
        """The unknown's posterior mean and sd and the log evidence, with all else at `values`."""
        at, above = (
            self.normal((values or {}) | {self.unknown: value}, terms)
            for value in (self.prior_mean, self.prior_mean + self.prior_sd)
        )
        slope = (above.mean - at.mean) / self.prior_sd
        kept = at.residuals[keep], slope[keep], at.covariance[keep, keep]
        shift, sd, evidence = dense.regression(*kept, self.prior_sd)
        return self.prior_mean + shift, sd, evidence

    @property
    def accuracy(self):
        """In degrees. A lag or a start takes the model as straight between its `fine_times`.

        What those chords miss bounds the error. The oracle's own steps of h = 0.025 s add
        h² T″ / 8, which is under 2e-5 K.
        """
        if not (self.lag or isinstance(self.start, dict)):
            return 1e-7
        times, value = self.trace(0)[0], self.prior_mean
        grid = tp.forward_model(self.prepared).fine_times(self.place, times[-1])
        between = np.linspace(times[0], times[-1], 1000)
        chords = np.interp(between, grid, self.rise(value, grid))
        missed = abs(chords - self.rise(value, between)).max()
        assert missed < 0.02
        return missed + 2e-5

    def point(self):
        """A value for each unknown that the keys call for, and for no other."""
        values = {self.unknown: 1.02 * self.prior_mean}
        values |= {f"error_sigma_{SENSOR}": 0.37} if self.learns_noise else {}
        values |= {f"gain_{SENSOR}": 1.012} if "gain" in (self.error or {}) else {}
        values |= {f"lag_{SENSOR}": 1.3} if isinstance(self.lag, dict) else {}
        values |= {"start_time": 0.27} if isinstance(self.start, dict) else {}
        fixed = {key for key, term in self.errors.items() if not isinstance(term, dict)}
        return values | {f"error_{k}": v for k, v in self.usual_terms.items() if k not in fixed}

    @property
    def usual_terms(self):
        """The terms of this likelihood, at values that are not their priors' medians."""
        likelihood, are_several = self.likelihood or "latent", len(self.initials) > 1
        has_offset = likelihood != "independent" and "bias" not in (self.error or {})
        if self.algorithm == "spectral":
            table, of_surrogate = SPECTRAL, ["surrogate", "truncation"]
            of_surrogate += ["surrogate_common"] * are_several
            keys = ["frequency", "smoothness"] if likelihood == "latent" else []
            keys += ["discrepancy", *["common", "own"] * are_several] * bool(keys or has_offset)
        else:
            table, of_surrogate = BINNED, ["surrogate"]
            keys = [key for key in BINNED if key != "offset" and likelihood == "latent"]
            keys += ["offset"] * has_offset
        keys += of_surrogate * (self.kind in SURROGATES)
        return {key: (table | OF_SURROGATE)[key] for key in keys}

    def fixed(self, **others):
        """With every error term stated as a number, so that the posterior is normal."""
        return self.but(errors=self.usual_terms | others)


def stated(**keys):
    return {key: value for key, value in keys.items() if value is not None}


def nominal(written):
    """Of a number, or of a normal or uniform prior."""
    if not isinstance(written, dict):
        return written or 0.0
    return written["mu"] if "mu" in written else (written["lower"] + written["upper"]) / 2


def uniform(lower, upper):
    return {"dist": "Uniform", "lower": lower, "upper": upper}


@cache
def _battery():
    data = pd.DataFrame({"time": [8.0, 96.0], SENSOR: [22.0, 40.0]})
    study = tp.Study(
        model={"kind": "battery", "tolerance": "30%"},
        inputs=BATTERY | {"pellet_heat": 1e8, "initial": 20},
        experiments=[{"data": data, "error": {"sigma": 0.3}}],
    )
    return tp.forward_model(study), study.experiments[0]


def battery_rise(times):
    model, experiment = _battery()
    place = experiment.sensors[SENSOR].depth
    return (model.evaluate(experiment.nominal, place, times)[0] - 20) / 1e8


def evaluated(model, outputs=None):
    """A function from the free variables, by name, to the log likelihood or to `outputs`."""
    function = NumpyFunction(model.free_RVs, outputs or model.potentials)
    return lambda values: np.array(
        function(*(np.asarray(values[rv.name], float) for rv in model.free_RVs))
    )


def assert_has_the_dense_likelihood(problem):
    values = problem.point()
    assert {rv.name for rv in problem.network.free_RVs} == set(values)
    expected = problem.normal(values)
    [ours] = evaluated(problem.network)(values)
    assert abs(ours - expected.log_density) < expected.slack(problem.accuracy)


def assert_mean_and_sd(draws, mean, sd):
    """Within four Monte Carlo errors, which must be small enough for that to mean something."""
    scores = (draws - mean) / sd
    assert mean_error(scores) < 0.07
    assert abs(scores.mean()) < 4 * mean_error(scores)
    assert abs(np.mean(scores**2) - 1) < 4 * mean_error(scores**2) < 0.5
