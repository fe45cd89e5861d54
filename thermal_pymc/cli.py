"""The `thermal-pymc` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import thermal_pymc as tp
from thermal_pymc.examples import example_names

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    warnings.filterwarnings("ignore", r"PyTensor could not link|g\+\+ not")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return options.action(options)
    except (tp.InputError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print(
            "interrupted; earlier results are untouched, and the same command resumes",
            file=sys.stderr,
        )
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="thermal-pymc",
        description="Bayesian validation and calibration of thermal models.",
        epilog=f"Exit codes: 0 finished, {BAD_INPUT} bad input, {NOT_CONVERGED} not converged.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run a study and write its report")
    example = commands.add_parser("example", help="copy a worked study to a folder and run it")
    check = commands.add_parser("check", help="show what a study reads; samples nothing")
    init = commands.add_parser("init", help="write a starter study for a file of readings")
    init.add_argument("data", type=Path, help="the table of readings")
    init.add_argument("--out", type=Path, default=Path("study.toml"), metavar="STUDY")
    check.add_argument("--plot", type=Path, metavar="FILE", help="default: STUDY.readings.png")
    example.add_argument("--data", type=Path, metavar="FILE", help="your copy of its readings")
    for command in (run, check):
        command.add_argument("study", type=Path, help="the study's TOML file")
    example.add_argument("name", help="one of: " + ", ".join(example_names()))
    for command in (run, example):
        command.add_argument("--out", type=Path, metavar="DIR", help="default: results/NAME")
        command.add_argument("--seed", type=_seed, help="replaces the study's random seed")
        command.add_argument("--overwrite", action="store_true", help="replace results in DIR")
    for command, action in ((run, _run), (example, _example), (check, _check), (init, _init)):
        command.set_defaults(action=action)
    return parser


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number, zero or more")
    return int(text)


def _run(options: argparse.Namespace) -> int:
    study = tp.load_study(options.study)
    out = options.out or Path("results", options.study.stem)
    summary = tp.run(study, out, random_seed=options.seed, overwrite=options.overwrite)
    print(
        *summary["findings"],
        *(f"Note: {line}" for line in summary["warnings"]),
        f"Report: {out / 'report.html'}",
        sep="\n\n",
    )
    return 0 if summary["converged"] else NOT_CONVERGED


def _example(options: argparse.Namespace) -> int:
    options.out = options.out or Path("results", options.name)
    options.study = tp.copy_example(options.name, options.out, options.data)
    return _run(options)


def _check(options: argparse.Namespace) -> int:
    from thermal_pymc.report.data import save_data_plot
    from thermal_pymc.study.describe import describe

    print(describe(study := tp.load_study(options.study)), flush=True)
    plot = options.plot or options.study.with_suffix(".readings.png")
    if plot.suffix not in (".png", ".svg", ".pdf"):
        raise tp.InputError(f"--plot {plot}: end the name with .png, .svg or .pdf")
    if study.experiments and (options.plot or os.access(plot.parent, os.W_OK)):
        save_data_plot(study, plot)
        print(f"\nPlot: {plot}")
    return 0


def _init(options: argparse.Namespace) -> int:
    print(
        f"Wrote {tp.starter_study(options.data, options.out)}. Fill in its blanks, then check it."
    )
    return 0
