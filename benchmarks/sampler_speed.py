"""Least ESS per CPU second, warm-up included, for IISGA and its peers on one core.

Each sampler is rerun with more draws until its least ESS reaches the target. Compile time is
apart. A result counts only if its means and widths are right.
"""

import argparse
import logging
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass

import arviz as az
import emcee
import nautilus
import numpy as np
import nutpie
import pymc as pm
from scipy import stats

import thermal_pymc as tp
from tests.problems import PROBLEMS, ridge
from thermal_pymc.inference.population.density import Density, on_probit_scale
from thermal_pymc.inference.target import target_of
from thermal_pymc.tensors.threads import one_blas_thread

LIMIT = 300.0


@dataclass
class Trial:
    draws: np.ndarray
    ess: float
    calls: float = np.nan


def least_ess(draws):
    return min(az.ess(draws[..., i]) for i in range(draws.shape[-1]))


def iisga(problem):
    options = {"cores": 1, "progressbar": False, "predictive": False}
    target_of(problem.model).built(on_probit_scale).built(Density)

    def with_chains(chains):
        def run(size, seed):
            result = tp.sample(
                problem.model, "iisga", draws=size // chains, chains=chains, random_seed=seed,
                compute_convergence_checks=False, **options,
            )  # fmt: skip
            calls = result.posterior.attrs["likelihood_calls"]
            return lambda: Trial(draws := problem.draws(result), least_ess(draws), calls)

        return run

    return {"default": with_chains(4), "2 chains": with_chains(2)}


def nuts(problem):
    compiled = nutpie.compile_pymc_model(problem.model)

    def with_adaptation(name):
        def run(size, seed):
            result = nutpie.sample(
                compiled, draws=size // 2, chains=2, cores=1, seed=seed + 1,
                progress_bar=False, adaptation=name,
            )  # fmt: skip
            steps = sum(result[g]["n_steps"].sum() for g in ("sample_stats", "warmup_sample_stats"))
            return lambda: Trial(draws := problem.draws(result), least_ess(draws), float(steps))

        return run

    return {name: with_adaptation(name) for name in ("diag", "low_rank")}


def batched(problem):
    """Our own batched density, which is the fastest that the peers can be given."""
    target = target_of(problem.model).built(on_probit_scale)
    density = target.built(Density)

    def natural(points):
        values = target.constrain(points).values()
        return np.concatenate([v.reshape(*points.shape[:-1], -1) for v in values], axis=-1)

    return target, natural, lambda points: density(points.T)[0].log_density(1.0)


def ensemble(problem):
    """Started in the posterior, with no warm-up to pay for."""
    target, natural, log_density = batched(problem)
    walkers, thin = 256, 5
    posterior = tp.sample(problem.model, "iisga", draws=1024, chains=1, cores=1).posterior
    start = target.unconstrain({name: posterior[name].values[0, ::4] for name in target.names})
    moves = [(emcee.moves.DEMove(), 0.9), (emcee.moves.DEMove(gamma0=1.0), 0.1)]

    def run(size, seed):
        sampler = emcee.EnsembleSampler(
            walkers, start.shape[1], log_density, moves=moves, vectorize=True
        )
        sampler.random_state = np.random.RandomState(seed).get_state()
        steps = max(size // walkers, 20)
        sampler.run_mcmc(start, steps, thin_by=thin, skip_initial_state_check=True)
        chains = sampler.get_chain().swapaxes(0, 1)
        return lambda: Trial(draws := natural(chains), least_ess(draws), steps * thin * walkers)

    return {"": run}


def nested(problem):
    """Its ESS is that of its weights."""
    target, natural, log_density = batched(problem)
    points = target.prior_points(100_000, np.random.default_rng(0))
    reference = stats.norm(points.mean(0), points.std(0))

    def run(size, seed):
        sampler = nautilus.Sampler(
            reference.ppf, lambda x: log_density(x) - reference.logpdf(x).sum(1),
            n_dim=points.shape[1], vectorized=True, pass_dict=False, seed=seed,
        )  # fmt: skip
        sampler.run(n_eff=size, timeout=LIMIT)
        draws, log_weights, _ = sampler.posterior()
        chosen = np.random.default_rng(seed).choice(len(draws), size, p=np.exp(log_weights))
        return lambda: Trial(natural(draws[chosen]), sampler.n_eff, sampler.n_like)

    return {"": run}


def smc(problem):
    """ArviZ cannot see its particles' kinship, so the spread between its chains caps the ESS."""
    options = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
    options |= {"model": problem.model, "compile_kwargs": {"mode": "NUMBA"}}
    with suppress(np.linalg.LinAlgError):
        pm.sample_smc(100, chains=1, **options)

    def run(size, seed):
        draws = problem.draws(pm.sample_smc(size // 8, chains=8, random_seed=seed, **options))
        implied = 8 / np.mean(draws.mean(1).var(0, ddof=1) / problem.sd**2)
        return lambda: Trial(draws, min(least_ess(draws), implied))

    return {"": run}


def timed(run, size, seed):
    start = time.process_time()
    finish = run(size, seed)
    seconds = time.process_time() - start
    return finish(), seconds


def measure(problem, run, target):
    """ESS per second, or None, and a description."""
    size = target
    for attempt in range(6):
        try:
            trial, seconds = timed(run, size, attempt)
        except np.linalg.LinAlgError:
            return None, "fails with a singular matrix"
        mean_gap, width_gap = problem.errors(trial.draws)
        if trial.ess >= target:
            break
        growth = min(1.15 * target / trial.ess, 30)
        if seconds * 1.15 * target / trial.ess > LIMIT or attempt == 5:
            return (
                None,
                f"unfinished (ESS {trial.ess:.0f} in {seconds:.0f} s, {mean_gap:.2f} sd off)",
            )
        size = int(size * growth)
    if mean_gap > 0.1 or width_gap > 0.1:
        return None, f"wrong (means off by {mean_gap:.2f} sd, widths by {width_gap:.0%})"
    repeats = [timed(run, size, 10 + seed) for seed in range(4)] if seconds < 3 else []
    rate = np.median([t.ess / s for t, s in [(trial, seconds), *repeats]])
    return rate, f"{rate:,.0f} ESS/s, {trial.calls / trial.ess:.0f} calls per ESS"


def main():
    samplers = {"iisga": iisga, "nutpie": nuts, "emcee": ensemble, "smc": smc, "nautilus": nested}
    problems = {problem.__name__: problem for problem in [*PROBLEMS, ridge]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", default=list(samplers))
    parser.add_argument("--problems", nargs="+", default=list(problems))
    parser.add_argument("--ess", nargs="+", type=int, default=[10_000, 100_000])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for name in options.problems:
        problem = problems[name]()
        for sampler in options.samplers:
            start = time.process_time()
            settings = samplers[sampler](problem)
            compiled = time.process_time() - start
            for setting, run in settings.items():
                for target in options.ess:
                    rate, text = measure(problem, run, target)
                    label = f"{name:15} {sampler + ' ' + setting:16} ESS {target:<7}"
                    print(f"{label} {text}; compile {compiled:.1f} s", flush=True)
                    if rate is None or rate < 300 or (sampler in {"smc", "nautilus"}):
                        break


if __name__ == "__main__":
    with one_blas_thread():
        main()
