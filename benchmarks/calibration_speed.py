"""From the copper table to a posterior with ESS 1,000, against three peers, on one core.

Each fits the first 800 runs and is scored on the last 200. A peer's sampler is lengthened until it
reaches that ESS, or until its rate shows that it cannot within ten minutes.
"""

import contextlib
import io
import signal
import sys
import time
import warnings

import arviz as az
import numpy as np

import thermal_pymc as tp
from tests.studies import outside_file
from thermal_pymc.data.traces import crossing, tidy
from thermal_pymc.tensors.threads import one_blas_thread

LIMIT, ESS, NOISE, COMPONENTS = 600, 1000, 10.0, 8


def copper():
    """Inputs on the unit cube, outputs, and the measured trace moved onto the runs' clock."""
    folder = outside_file("data", "copper-flyer")
    files = "Cu-Cu_Thomas.design.ptw.1000.txt", "sims_velocity_resampled.csv"
    inputs, outputs = tp.read_runs(*(folder / name for name in files))
    times = outputs.columns.to_numpy(float)
    measured = tidy(
        tp.read_table(folder / "ofhc-cu-symmetric-impact.txt").set_axis(["time", "v"], axis=1)
    )
    mean = outputs.mean().set_axis(times).to_frame("v")
    shift = crossing(mean, "v", 150, "runs") - crossing(measured, "v", 150, "measured")
    observed = np.interp(times, measured.index + shift, measured.v, np.nan, np.nan)
    inputs["gamma"] = np.log(inputs.gamma)  # as the design spreads it; we would find this ourselves
    unit = (inputs - inputs.min()) / (inputs.max() - inputs.min())
    return unit.to_numpy(), outputs.to_numpy(), observed


def ours(x, y, observed):
    surrogate = tp.fit_surrogate(x, y, progressbar=False)

    def sample(effort):
        result = tp.calibrate(surrogate, observed, draws=512 * effort, cores=1, progressbar=False)
        return np.stack([result.posterior[name] for name in result.priors], axis=-1)

    return lambda new: surrogate.predict(new)["mean"].values, sample


def scikit_learn(x, y, observed):
    """The fitted kernel is evaluated for all walkers at once, and the likelihood is independent."""
    import emcee
    from sklearn.decomposition import PCA
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    pca, read = PCA(COMPONENTS).fit(y), np.isfinite(observed)
    kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(12)) + kernels.WhiteKernel(1e-2)
    fits = [
        GaussianProcessRegressor(kernel, normalize_y=True).fit(x, z) for z in pca.transform(y).T
    ]

    def predict(new):
        return pca.inverse_transform(np.transpose([fit.predict(new) for fit in fits]))

    def log_density(points):
        misfit = np.square((predict(points.clip(0, 1)) - observed)[:, read] / NOISE).sum(1)
        return np.where(((points > 0) & (points < 1)).all(1), -misfit / 2, -np.inf)

    def sample(effort):
        moves = emcee.moves.DEMove()
        sampler = emcee.EnsembleSampler(64, 12, log_density, moves=moves, vectorize=True)
        sampler.run_mcmc(x[np.argsort(-log_density(x))[:64]], 1000 * effort)
        return sampler.get_chain(discard=300 * effort).swapaxes(0, 1)

    return predict, sample


def with_surmise(x, y, observed):
    import surmise

    surmise.set_RNG(rng := np.random.default_rng(0))
    places, read = np.arange(y.shape[1])[:, None], np.isfinite(observed) & (y.std(0) > 0)
    varies = y.std(0) > 0
    emulator = surmise.emulator(
        places[varies], x, y[:, varies].T, method="PCGPwM", args={"epsilonPC": 1.0}
    )

    class Prior:
        def lpdf(theta):
            return np.where(((theta > 0) & (theta < 1)).all(1), 0.0, -np.inf)[:, None]

        def rnd(count):
            return rng.random((count, 12))

    def predict(new):
        full = np.tile(y.mean(0), (len(new), 1))
        full[:, varies] = emulator.predict(places[varies], new).mean().T
        return full

    def sample(effort):
        options = {"sampler": "metropolis_hastings", "nSamples": 4000 * effort, "verbose": False}
        options |= {"nBurnSamples": 1000, "stepType": "normal", "stepParam": np.full(12, 0.05)}
        options["theta0"] = x[np.square((y - observed)[:, read]).sum(1).argmin()][None].clip(
            0.01, 0.99
        )
        variances = np.full(read.sum(), NOISE**2)
        data = {"x": places[read], "y": observed[read], "yvar": variances, "thetaprior": Prior}
        fit = surmise.calibrator(emu=emulator, method="directbayeswoodbury", args=options, **data)
        return fit.info["thetarnd"][None]

    return predict, sample


def with_impala(x, y, observed):
    import pyBASS
    from impala import superCal

    read = np.isfinite(observed)
    fit = pyBASS.bassPCA(x, y, npc=COMPONENTS, ncores=1, verbose=False)

    def sample(effort):
        names = [f"x{i}" for i in range(12)]
        fit.basis, fit.y_mean, fit.trunc_error = (v[read] for v in whole)
        setup = superCal.CalibSetup({name: np.array([0.0, 1.0]) for name in names})
        model = superCal.ModelBassPca_func(fit, names)
        setup.addVecExperiments(observed[read], model, [NOISE], [20], [0] * read.sum())
        setup.setTemperatureLadder(1.1 ** np.arange(5))
        setup.setMCMC(3000 * effort)
        return superCal.calibPool(setup).theta[None, 1000 * effort :, 0]

    whole = fit.basis, fit.y_mean, fit.trunc_error
    return lambda new: fit.predict(new, mcmc_use=np.arange(0, 1000, 20)).mean(0), sample


def measure(contender, x, y, observed):
    start = time.process_time()
    predict, sample = contender(x[:800], y[:800], observed)
    fitting = time.process_time() - start
    error = np.sqrt(np.mean((predict(x[800:]) - y[800:]) ** 2))
    text = f"fit {fitting:.1f} s, held-out RMS {error:.2f}"
    effort = 1
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    while True:
        start = time.process_time()
        signal.alarm(max(int(LIMIT - fitting), 1))
        try:
            draws = sample(effort)
        except KeyboardInterrupt:
            return f"{text}; unfinished in {LIMIT} s"
        finally:
            signal.alarm(0)
        seconds = time.process_time() - start
        ess = min(az.ess(draws[..., i]) for i in range(12))
        if ess >= ESS:
            return f"{text}; ESS {ess:.0f} after {fitting + seconds:.0f} s in all"
        is_hopeless = seconds > 30 and fitting + seconds * ESS / ess > 2 * LIMIT
        if is_hopeless or fitting + seconds > LIMIT:
            return f"{text}; unfinished (ESS {ess:.0f} from {seconds:.0f} s of sampling)"
        effort *= int(np.clip(1.2 * ESS / ess, 2, max(60 / seconds, 2)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data = copper()
    for name in sys.argv[1:] or ("ours", "scikit_learn", "with_surmise", "with_impala"):
        with (
            one_blas_thread(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            result = measure(globals()[name], *data)
        print(f"{name}: {result}", flush=True)
