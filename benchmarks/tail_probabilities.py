"""Chances of failure from 1e-1 to 1e-8, from priors alone, against quadrature on the exact slab.

The designs are synthetic: `tests.generated.tails.draw_tail` builds one from a seed. A crash counts
as a miss.
"""

from benchmarks.seeded import main, print_rate
from tests.generated.trials import tail_trial

_KINDS = ["true_probability", "modes", "inputs", "source", "linear", "lower_limit"]


def report(rows):
    rows = rows.reindex(columns=["seed", "probability", "flags", *_KINDS])
    rows["ratio"] = rows.probability / rows.true_probability
    rows["within"] = (rows.ratio - 1).abs() <= 0.2
    print_rate("Within 20 % of the truth", rows.within, at_least=1, seeds=rows.seed)
    print_rate("With a flag", rows["flags"].fillna("").astype(bool), seeds=rows.seed)
    for kind in _KINDS:
        table = rows.groupby(kind).agg(
            cases=("seed", "size"),
            within=("within", "sum"),
            least_ratio=("ratio", "min"),
            greatest_ratio=("ratio", "max"),
        )
        print(f"\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main(__doc__, tail_trial, report, "10000:10096")
