"""The verdict on a model whose error is a fifth of the stated size, or three times it.

The campaigns are synthetic: `tests.generated.adequacy.draw_case` builds one from a seed. A crash,
or a run with no verdict, counts against every target that asks for a verdict or an interval.
"""

import pandas as pd

from benchmarks.seeded import main, print_rate
from tests.generated.adequacy import RATIOS, draw_case
from tests.generated.trials import adequacy_trial

_ORDER = {"rejected": 0, "inconclusive": 1, "supported": 2}
_ANSWERS = ["verdict", "true_error", "estimate", "lower_90", "upper_90", "verdicts_by_size"]


def report(rows):
    labels = pd.DataFrame([draw_case(seed).labels for seed in rows.seed])
    rows = labels.join(rows.reindex(columns=["seed", *_ANSWERS]))
    rows["covered"] = (rows.lower_90 <= rows.true_error) & (rows.true_error <= rows.upper_90)
    rows["estimate_over_truth"] = rows.estimate / rows.true_error
    for design in ("specimens", "dense"):
        part = rows[rows.design == design]
        small, large = (part[part.ratio == ratio] for ratio in RATIOS)
        print(f"\n{design.capitalize()}")
        print_rate("A fifth, supported", small.verdict == "supported", 0.9, seeds=small.seed)
        print_rate("Three times, rejected", large.verdict == "rejected", 0.9, seeds=large.seed)
        print_rate("Three times, supported", large.verdict == "supported", None, 0, large.seed)
        print_rate("The 90 % interval covers", part.covered, 0.85, 0.96)

    print()
    weak = rows[rows.design == "powerless"]
    print_rate("No power, inconclusive", weak.verdict == "inconclusive", 1, seeds=weak.seed)
    ladders = rows[[isinstance(each, list) and len(each) > 1 for each in rows.verdicts_by_size]]
    worsens = [_worsens(verdicts) for verdicts in ladders.verdicts_by_size]
    print_rate("A larger size gives a worse verdict", worsens, None, 0, ladders.seed)
    print_rate("No verdict", rows.verdict.isna(), seeds=rows.seed)

    by_shape = rows[rows.design != "powerless"].groupby(["design", "ratio", "shape"])
    table = by_shape.agg(
        cases=("seed", "size"),
        covered=("covered", "mean"),
        estimate_over_truth=("estimate_over_truth", "median"),
    )
    print(f"\n{table.round(2).to_string()}")


def _worsens(verdicts):
    ranks = [_ORDER[verdict] for verdict in verdicts if verdict]
    return ranks != sorted(ranks)


if __name__ == "__main__":
    main(__doc__, adequacy_trial, report, "10000:10250")
