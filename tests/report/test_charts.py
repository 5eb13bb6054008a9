from flawgate.evaluation.checks import Check, check_latency
from flawgate.report.charts import build_forest_plots, build_pr_path
from flawgate.report.version_page import Bar, build_radar


def check(metric, against="champion", **figures):
    return Check(metric=metric, against=against, outcome="pass", **figures)


def test_the_margin_lies_on_the_side_of_a_loss():
    figures = {"difference": 0.01, "interval": (-0.01, 0.03), "margin": 0.02}
    overall, rates = build_forest_plots([check("map50", **figures), check("escape_rate", **figures)])
    assert overall.ticks == {0: "−4", 25: "−2", 50: "0", 75: "+2", 100: "+4"}
    assert overall.rows[0].marks == (37.5, 62.5, 87.5, 25)
    assert rates.rows[0].marks.bound == 75


def test_limits_are_drawn_on_the_figures_own_scale():
    f1 = check("f1", "limit", candidate=0.6, reference=0.2, difference=0.4, interval=(0.3, 0.5))
    ((_, _, _, (minimum, latency)),) = build_forest_plots([f1, check_latency(31.0, 40).check])
    assert minimum.marks == (50, 60, 70, 20)
    assert (latency.candidate, latency.reference, latency.marks) == ("31.0 ms", "≤ 40.0 ms", None)


def test_a_curve_drops_after_the_last_recall_that_holds_its_precision():
    assert build_pr_path([1] * 51 + [0.8] * 25 + [0] * 25) == "M0 0H50V20H75V100H100"


def test_a_radar_starts_at_the_top_and_draws_a_missing_value_at_the_centre():
    bar_groups = [(title, [Bar(0.5, 0, 1), None if title == "b" else Bar(1, 1, 1)]) for title in "abcd"]
    assert build_radar(bar_groups).polygons == [
        "0.0,-50.0 50.0,0.0 0.0,50.0 -50.0,0.0",
        "0.0,-100.0 0.0,0.0 0.0,100.0 -100.0,0.0",
    ]
    assert build_radar(bar_groups[:2]) is None
