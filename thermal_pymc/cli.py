"""The `thermal-pymc` command."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import thermal_pymc as tp
from thermal_pymc.workflow.examples import example_names

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing|PyTensor could not link|g\+\+ not")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return options.action(options)
    except (tp.InputError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("interrupted; earlier results are untouched", file=sys.stderr)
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
    for command in (run, check):
        command.add_argument("study", type=Path, help="the study's TOML file")
    example.add_argument("name", help="one of: " + ", ".join(example_names()))
    for command in (run, example):
        command.add_argument("--out", type=Path, metavar="DIR", help="default: results/NAME")
        command.add_argument("--seed", type=_seed, help="replaces the study's random seed")
        command.add_argument("--overwrite", action="store_true", help="replace results in DIR")
    for command, action in ((run, _run), (example, _example), (check, _check)):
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
    print(*summary["findings"], f"Report: {out / 'report.html'}", sep="\n\n")
    return 0 if summary["converged"] else NOT_CONVERGED


def _example(options: argparse.Namespace) -> int:
    options.out = options.out or Path("results", options.name)
    options.study = tp.copy_example(options.name, options.out)
    return _run(options)


def _check(options: argparse.Namespace) -> int:
    from thermal_pymc.study.describe import describe

    print(describe(tp.load_study(options.study)))
    return 0
