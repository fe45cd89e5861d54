"""Component-wise random-walk Metropolis, as in SAND2005-5980, in one compiled loop.

A sweep visits each element i of the flat vector in turn, and proposes

    x′ᵢ = xᵢ + scaleᵢ · ξ,    ξ ~ N(0, 1),    accepted with chance α = min(1, π(x′) / π(x))

While tuning, log scaleᵢ then grows by gain · (α − ½).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from threading import Event

import numba
import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.assemble import Run
from thermal_pymc.inference.target import Target
from thermal_pymc.progress import Advance, progress_bar

ACCEPTANCE = 0.5
LONGEST_PILOT = 20_000
_BLOCK = 2500  # sweeps in each call of the compiled loop, between checks for Ctrl-C
_LOGP = numba.float64(numba.float64[::1])


def sample_metropolis(
    target: Target,
    rng: np.random.Generator,
    *,
    chains: int,
    cores: int,
    progressbar: bool,
    draws: int = 50_000,
    tune: int = 1000,
    update_biases: bool = True,
) -> Run:
    """Tune each chain's scales in a pilot run, fix them, discard `tune` sweeps and keep `draws`."""
    redrawn = redrawn_columns(target, update_biases)
    pilot = int(np.clip(draws // 4, 4000, LONGEST_PILOT))
    stop = Event()
    with progress_bar("Metropolis", chains * (pilot + tune + draws), progressbar) as advance:
        walkers = [Chain(target, r, redrawn, advance, stop) for r in rng.spawn(chains)]

        def run(chain: Chain) -> Sweeps:
            chain.tune(pilot)
            chain.sweep(np.zeros(tune))
            return chain.sweep(np.zeros(draws))

        with ThreadPoolExecutor(cores) as pool:
            try:
                runs = list(pool.map(run, walkers))
            finally:
                stop.set()  # lets Ctrl-C end the other threads
    stats = xr.Dataset(
        {
            "lp": (("chain", "draw"), np.stack([r.logp for r in runs])),
            "accepted": (
                ("chain", "draw", "component"),
                np.stack([r.accepted[:, ~redrawn] for r in runs]),
            ),
            "scaling": (("chain", "component"), np.stack([w.scales[~redrawn] for w in walkers])),
        },
        {"component": np.array(target.labels)[~redrawn]},
    )
    attrs = {"tuning_steps": tune, "pilot_steps": pilot, "update_biases": int(update_biases)}
    return Run(target.constrain(np.stack([r.points for r in runs])), stats, attrs)


def redrawn_columns(target: Target, update_biases: bool) -> np.ndarray:
    """Which elements are drawn afresh from their prior before each sweep, not updated."""
    redrawn = np.zeros(target.initial.size, bool)
    if update_biases:
        return redrawn
    free = target.model.free_RVs
    biases = [rv for rv in free if rv.name.startswith("bias_")]
    if not biases:
        raise InputError("update_biases=False, but no variable's name starts with 'bias_'")
    for rv in biases:
        if any(parent in free for parent in ancestors(rv.owner.inputs)):
            raise InputError(f"{rv.name} depends on another variable, so it must be updated")
        redrawn[target.columns[rv.name]] = True
    return redrawn


@dataclass
class Sweeps:
    """A chain's record, with a row for each sweep."""

    points: np.ndarray  # where it ended, shape (sweeps, elements)
    logp: np.ndarray  # the log density there, shape (sweeps,)
    accepted: np.ndarray  # whether each element's move was accepted, shape (sweeps, elements)


class Chain:
    """One chain's position and proposal scales."""

    def __init__(
        self,
        target: Target,
        rng: np.random.Generator,
        redrawn: np.ndarray,
        advance: Advance = lambda sweeps: None,
        stop: Event | None = None,
    ) -> None:
        self._target, self._rng, self._redrawn = target, rng, redrawn
        self._advance, self._stop = advance, stop or Event()
        self._logp = target.built(_compile_logp)
        self._loop = _compiled_loop()
        self.scales = target.prior_outline.width.copy()
        self.point = self._start()

    def tune(self, sweeps: int) -> None:
        """Robbins–Monro: large gains find each scale's magnitude, then shrinking ones average."""
        search = sweeps // 5
        coarse = np.geomspace(1.0, 0.05, search)
        self.sweep(np.concatenate([coarse, 4 / (80 + np.arange(sweeps - search))]))

    def sweep(self, gains: np.ndarray) -> Sweeps:
        """One sweep per gain. A gain of zero leaves the scales alone."""
        shape = (len(gains), self.point.size)
        out = Sweeps(np.empty(shape), np.empty(len(gains)), np.zeros(shape, bool))
        for start in range(0, len(gains), _BLOCK):
            if self._stop.is_set():
                break
            rows = slice(start, start + _BLOCK)
            noise = self._rng.standard_normal(out.points[rows].shape)
            if self._redrawn.any():
                fresh = self._target.prior_points(len(noise), self._rng)
                noise[:, self._redrawn] = fresh[:, self._redrawn]
            # The logarithm of a uniform draw is minus an exponential one.
            thresholds = -self._rng.standard_exponential(noise.shape)
            state = (self.point, self.scales, self._redrawn)
            record = (out.points[rows], out.logp[rows], out.accepted[rows])
            self._loop(self._logp, *state, gains[rows], noise, thresholds, *record)
            self._advance(len(noise))
        return out

    def _start(self) -> np.ndarray:
        """A point of finite density, jittered by the scales, then by more, and then by less."""
        # PyMC's initial point can be far outside the prior's bulk, as for a truncated normal.
        centre = max(self._target.initial, self._target.prior_outline.centre, key=self._logp)
        for spread in [*np.geomspace(1, 30, 200), *np.geomspace(1, 1e-6, 20), 0.0]:
            jitter = self._rng.uniform(-spread, spread, self.scales.size)
            point = centre + jitter * self.scales
            if np.isfinite(self._logp(point)):
                return point
        raise InputError("no starting point has a finite density; set `initval` on the variables")


def _compile_logp(target: Target) -> Callable:
    """The log density as a compiled function of the flat vector."""
    flat, [logp] = target.flattened([target.model.logp()])
    graph = pm.compile([flat], [logp.astype("float64")], mode="NUMBA").vm.jit_fn
    # PyTensor's function takes *args, which cannot be called by address. Its cache holds this too.
    key = CACHED_SRC_FUNCTIONS.get(graph.py_func)
    source = "def logp(point): return graph(point)[0].item()"
    # Loading a cached copy imports the module that made it, so that module is part of the key.
    cache_key = key and f"{key}_{__name__.replace('.', '_')}"
    wrapper = compile_numba_function_src(
        source, "logp", {"graph": graph, "__name__": __name__}, cache_key=cache_key
    )
    return numba.njit(_LOGP, cache=key is not None)(wrapper)


@cache
def _compiled_loop() -> Callable:
    """`_loop`, taking the density by address, so that one cached copy serves every model."""
    vector, matrix = numba.float64[::1], numba.float64[:, ::1]
    logp = numba.types.FunctionType(_LOGP)
    state = (vector, vector, numba.boolean[::1])
    record = (matrix, vector, numba.boolean[:, ::1])
    signature = numba.void(logp, *state, vector, matrix, matrix, *record)
    return numba.njit(signature, cache=True, nogil=True)(_loop)


def _loop(
    logp: Callable,
    point: np.ndarray,
    scales: np.ndarray,
    redrawn: np.ndarray,
    gains: np.ndarray,
    noise: np.ndarray,
    thresholds: np.ndarray,
    points: np.ndarray,
    logps: np.ndarray,
    accepted: np.ndarray,
) -> None:
    """Run one sweep for each of `gains`, changing `point` and `scales` in place.

    `noise` and `thresholds`, shape (sweeps, elements), hold each move's ξ and the log ratio that it
    must beat. For a `redrawn` element, `noise` holds the new value itself. The last three arguments
    are filled in, as the fields of `Sweeps`.
    """
    current = logp(point)
    redraws = redrawn.any()
    for sweep in range(len(gains)):
        if redraws:
            for i in range(len(point)):
                if redrawn[i]:
                    point[i] = noise[sweep, i]
            current = logp(point)
        for i in range(len(point)):
            if not redrawn[i]:
                before = point[i]
                point[i] += scales[i] * noise[sweep, i]
                proposed = logp(point)
                change = proposed - current if np.isfinite(proposed) else -np.inf
                if change > thresholds[sweep, i]:
                    current = proposed
                    accepted[sweep, i] = True
                else:
                    point[i] = before
                if gains[sweep] > 0:
                    chance = np.exp(min(change, 0.0))
                    scales[i] *= np.exp(gains[sweep] * (chance - ACCEPTANCE))
            points[sweep, i] = point[i]
        logps[sweep] = current
