"""Runs a trial for each of many seeds, keeps a row for each, and prints rates beside targets."""

import argparse
import json
import multiprocessing
import os
import signal
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import pandas as pd
from scipy.stats import binomtest

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")


def main(description, trial, report, default_seeds):
    """`trial(seed)` gives a row, and `report(rows)` prints what a DataFrame of them shows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", metavar="A:B", help=f"from A up to B; default {default_seeds}")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes, of one thread each")
    parser.add_argument("--out", type=Path, help="a JSON-lines file; its seeds are not run again")
    parser.add_argument("--report", action="store_true", help="only print what --out holds")
    parser.add_argument("--seed", type=int, help="run this one, and show its row and warnings")
    parser.add_argument("--most-cpu", type=float, default=0, help="seconds; more counts as a crash")
    options = parser.parse_args()
    if options.seed is not None:
        print(json.dumps(trial(options.seed), indent=1, default=_plain))
        return
    rows = _read(options.out)
    if options.seeds or not options.report:
        seeds = range(*map(int, (options.seeds or default_seeds).split(":")))
        rows = {seed: row for seed, row in rows.items() if seed in seeds}
    if not options.report:
        left = [seed for seed in seeds if seed not in rows]
        for line in _run(partial(_timed, trial, options.most_cpu), left, options.jobs):
            row = json.loads(line)
            rows[row["seed"]] = row
            if options.out:
                with options.out.open("a") as file:
                    print(line, file=file)
    if not rows:
        parser.error("there are no rows to report; give --out a file that holds these seeds")
    table = pd.DataFrame(rows.values()).sort_values("seed", ignore_index=True)
    print(
        f"{len(table)} seeds, {table.seed.min()} to {table.seed.max()}: "
        f"{table.cpu.sum() / 60:.1f} CPU minutes, and a median of {table.cpu.median():.1f} s"
    )
    for row in table[table.crash.notna()].itertuples():
        print(f"Seed {row.seed} raised {row.crash}")
    report(table)


def print_rate(label, hits, at_least=None, at_most=None, seeds=None):
    """The share of `hits` that are true, with its exact 95 % interval and any target.

    With `seeds`, one for each of `hits`, it lists those that count against a one-sided target.
    """
    count, total = int(sum(hits)), len(hits)
    if not total:
        print(f"{label}: no cases")
        return
    share, (lower, upper) = count / total, binomtest(count, total).proportion_ci()
    line = f"{label}: {count} of {total}, {share:.1%} ({lower:.1%} to {upper:.1%})"
    bounds = {"at least": at_least, "at most": at_most}
    if stated := [f"{word} {bound:.0%}" for word, bound in bounds.items() if bound is not None]:
        is_met = (at_least or 0) <= share <= (1 if at_most is None else at_most)
        line += f"; target {' and '.join(stated)}: {'met' if is_met else 'MISSED'}"
    if seeds is not None:
        against = {seed for seed, hit in zip(seeds, hits, strict=True) if hit == (at_least is None)}
        line += f"; against it, seeds {sorted(against)[:20]}" if against else ""
    print(line)


def _read(path):
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {row["seed"]: row for row in map(json.loads, lines)}


def _run(trial, seeds, jobs):
    """Lines of JSON, as each trial ends. New processes read the limits on threads as they start."""
    os.environ.update(dict.fromkeys(_THREADS, "1"))
    pool = ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([pool.submit(trial, seed) for seed in seeds]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _out_of_time(*_):
    raise TimeoutError("it was stopped at --most-cpu")


def _timed(trial, most_cpu, seed):
    start = time.process_time()
    signal.signal(signal.SIGPROF, _out_of_time)
    signal.setitimer(signal.ITIMER_PROF, most_cpu)
    try:
        with warnings.catch_warnings(action="ignore"):
            row = {"crash": None} | trial(seed)
    except Exception as error:  # A crash is a result, and must not end a long run.
        row = {"crash": traceback.format_exception_only(error)[-1].strip()}
    signal.setitimer(signal.ITIMER_PROF, 0)
    return json.dumps({"seed": seed, "cpu": time.process_time() - start} | row, default=_plain)


def _plain(value):
    return value.tolist()
