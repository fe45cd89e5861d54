"""How often "meets" is said of designs that fail, and of designs that are clear of their limits.

The campaigns are synthetic: `tests.generated.campaigns.draw_campaign` builds one from a seed. Each
has one design over its requirement and one under it, so every rate counts a campaign at most once.
A design that is clear and gets no verdict counts against the target. So does a campaign that
crashes or is refused, however near its limit is.
"""

import pandas as pd

from benchmarks.seeded import main, print_rate
from tests.generated.campaigns import draw_campaign
from tests.generated.trials import campaign_trial

_CLEAR = 5  # predictive standard deviations
_KINDS = [
    "load", "design_load", "logging", "noise", "noise_is", "bias", "scatter", "correlated",
    "model_error", "when", "where", "limits", "model", "joint", "requirement",
]  # fmt: skip
_ANSWERS = [
    "verdict", "flags", "peak", "peak_sd", "margin", "own_peak", "own_sd", "exact_meets",
    "exact_meets_bare", "cpu_calibration", "cpu_compliance", "calibrated",
]  # fmt: skip


def report(rows):
    designs = pd.DataFrame([design for row in rows.to_dict("records") for design in _designs(row)])
    designs = designs.reindex(columns=designs.columns.union(_ANSWERS))
    designs["meets"] = designs.verdict == "meets"
    designs["times_over"] = designs.true_probability / designs.requirement
    over, under = designs[designs.times_over > 1], designs[designs.times_over <= 1]
    _report_false_verdicts(over)
    clear = _report_clear(under)
    _report_withheld(designs)

    print("\nBy kind of campaign: designs over the requirement and clear, and how many meet")
    for kind in _KINDS:
        counts = [part.groupby(kind).meets.agg(["size", "sum"]) for part in (over, clear)]
        table = pd.concat(counts, axis=1).fillna(0).astype(int)
        table.columns = ["over", "meet", "clear", "meet"]
        print(table.join(over.groupby(kind).cpu.mean().round(1)).to_string())


def _designs(row):
    """A row for each of a campaign's limits. After a crash, only the truth is known."""
    if isinstance(row.get("answers"), list):
        return [row | answer for answer in row["answers"]]
    campaign = draw_campaign(row["seed"])
    known = row | campaign.labels | {"requirement": campaign.requirement}
    return [
        known | {"true_probability": each.probability, "true_margin": each.margin}
        for each in campaign.questions
    ]


def _report_false_verdicts(over):
    print('\nA false "meets"')
    far = over[over.times_over >= 10]
    print_rate("Over the requirement", over.meets, at_most=0.05, seeds=over.seed)
    print_rate("Ten times over", far.meets, at_most=0.01, seeds=far.seed)
    for column, label in {
        "exact_meets": "From a shortcut: the exact slab at the same draws does not meet",
        "exact_meets_bare": "The same, without the learnt discrepancy",
    }.items():
        print_rate(label, over.meets & over[column].eq(False), at_most=0, seeds=over.seed)


def _report_clear(under):
    """Returns the designs that are clear by the reported margin and standard deviation."""
    print(f'\n"Meets", of designs {_CLEAR} predictive standard deviations clear')
    clearances = {
        "By the reported margin and sd": under.margin / under.peak_sd,
        "By the true margin and the reported sd": under.true_margin / under.peak_sd,
        "By the true margin and the exact slab's sd": under.true_margin / under.own_sd,
    }
    for label, clearance in clearances.items():
        clear = under[~(clearance < _CLEAR)]  # One that is unknown counts as clear.
        print_rate(label, clear.meets, at_least=0.9, seeds=clear.seed)
    reported = under.margin / under.peak_sd
    for least, most in ((0, 3), (3, 5), (5, 7), (7, 10), (10, float("inf"))):
        band = under[reported.between(least, most, inclusive="left")]
        print_rate(f"  Reported as {least} to {most} clear", band.meets)
    print_rate('"Fails", of all designs under the requirement', under.verdict == "fails")

    gap = ((under.peak - under.own_peak) / under.own_sd).abs()
    ratio = under.peak_sd / under.own_sd
    print(
        f"Against the exact slab at the same draws, the reported peak is out by a median of "
        f"{gap.median():.2f} sd and at most {gap.max():.2f}; its sd is {ratio.min():.2f} to "
        f"{ratio.max():.2f} times as large"
    )
    return under[~(reported < _CLEAR)]


def _report_withheld(designs):
    print("\nCampaigns without an answer")
    campaigns = designs.assign(withheld=designs.verdict.isna() & designs.crash.isna())
    campaigns = campaigns.groupby("seed").agg(
        {"crash": "first", "calibrated": "first", "withheld": "any"}
    )
    is_refused = campaigns.crash.fillna("").astype(str).str.contains("InputError")
    for label, hits in {
        "Refused": is_refused,
        "Crashed": campaigns.crash.notna() & ~is_refused,
        "The calibration did not converge": campaigns.calibrated.eq(False),
        "A verdict was withheld": campaigns.withheld,
    }.items():
        print_rate(label, hits, seeds=campaigns.index)
    reasons = designs["flags"].explode().dropna().astype(str)
    for reason, count in (
        reasons.str.replace(r"\d[\d.,e+-]*", "#", regex=True).value_counts().items()
    ):
        print(f"  {count} × {reason[:160]}")
    print(
        f"Mean CPU seconds: {designs.cpu_calibration.mean():.1f} for a calibration, and "
        f"{designs.cpu_compliance.mean():.1f} for each verdict"
    )


if __name__ == "__main__":
    main(__doc__, campaign_trial, report, "10016:10516")
