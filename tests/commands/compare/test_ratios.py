import itertools
import random
from collections import Counter

import pytest

from nemo_numa._commands.compare.ratios import (
    Ratio,
    confidence_for_each,
    interleaved,
    paired_ratio,
    t_critical,
    unpaired_ratio,
)

TRIALS = 2000


@pytest.mark.parametrize(
    ("freedom", "tabled"),
    [(1, 12.7062), (2, 4.3027), (3, 3.1824), (4, 2.7764), (9, 2.2622), (30, 2.0423), (1000, 1.9623)],
)
def test_t_agrees_with_the_tables(freedom, tabled):
    assert t_critical(freedom) == pytest.approx(tabled, abs=1e-4)


def simulate(seed, pairs, gain=0.0, drift=0.0):
    """Runs in compare's order, each with 1% of noise."""
    noise, sides = random.Random(seed), {False: [], True: []}
    for place, (_, bound) in enumerate(interleaved([True, False], pairs)):
        sides[bound].append(100 * noise.lognormvariate(0, 0.01) * (1 - gain * bound) * (1 + drift * place))
    return sides[False], sides[True]


@pytest.mark.parametrize("estimate", [paired_ratio, unpaired_ratio])
def test_a_planted_gain_is_found_and_the_interval_covers_it(estimate):
    ratios = [estimate(*simulate(seed, 5, gain=0.05)) for seed in range(TRIALS)]
    assert Counter(ratio.verdict for ratio in ratios)["better"] > 0.99 * TRIALS
    assert 0.935 < sum(ratio.interval[0] <= 0.95 <= ratio.interval[1] for ratio in ratios) / TRIALS < 0.975


@pytest.mark.parametrize("estimate", [paired_ratio, unpaired_ratio])
@pytest.mark.parametrize(("pairs", "drift"), [(2, 0), (5, 0), (5, 0.01), (12, 0)])
def test_identical_jobs_differ_in_about_one_trial_of_twenty(estimate, pairs, drift):
    verdicts = Counter(estimate(*simulate(seed, pairs, drift=drift)).verdict for seed in range(TRIALS))
    assert verdicts["better"] + verdicts["worse"] <= 0.06 * TRIALS


def test_a_few_noisy_runs_against_many_steady_ones_claim_no_more():
    noise = random.Random(0)
    trials = [
        ([noise.gauss(100, 3) for _ in range(2)], [noise.gauss(100, 1) for _ in range(12)]) for _ in range(TRIALS)
    ]
    assert sum(unpaired_ratio(*sides).verdict != "no-measurable-difference" for sides in trials) <= 0.06 * TRIALS


@pytest.mark.parametrize("estimate", [paired_ratio, unpaired_ratio])
@pytest.mark.parametrize("pairs", [2, 3, 4, 5])
@pytest.mark.parametrize("readings", [(12, 13), (0.012, 0.013), (12.5, 13)])
def test_a_coarse_metric_claims_no_more_than_a_fine_one(estimate, pairs, readings):
    """Over every way in which the runs can fall."""
    ratios = [estimate(runs[:pairs], runs[pairs:]) for runs in itertools.product(readings, repeat=2 * pairs)]
    assert sum(ratio.verdict != "no-measurable-difference" for ratio in ratios) <= 0.05 * len(ratios)
    assert all(ratio.interval[0] < ratio.interval[1] for ratio in ratios)


@pytest.mark.parametrize("estimate", [paired_ratio, unpaired_ratio])
def test_a_coarse_metric_still_shows_a_clear_gain(estimate):
    assert estimate([100, 100], [90, 90]).verdict == estimate([13] * 5, [12] * 5).verdict == "better"


@pytest.mark.parametrize("gain", [0.01, 0.02])
def test_the_pairs_that_are_advised_find_the_gain_four_times_in_five(gain):
    pairs = paired_ratio(*simulate(0, 2000)).pairs_to_find(gain)
    found = sum(paired_ratio(*simulate(seed, pairs, gain)).verdict == "better" for seed in range(400))
    assert 0.75 < found / 400 < 0.87


def test_the_largest_gain_is_on_the_better_side():
    assert Ratio(1, (0.97, 1.02), higher_is_better=False).largest_gain == pytest.approx(0.03)
    assert Ratio(1, (0.97, 1.02), higher_is_better=True).largest_gain == pytest.approx(0.02)


def test_the_edges():
    assert paired_ratio([2, 2], [2, 2]).verdict == unpaired_ratio([2, 2], [2, 2]).verdict == "no-measurable-difference"
    assert paired_ratio([2], [1]).verdict == unpaired_ratio([2, 2], [1]).verdict == "too-few-runs"
    assert paired_ratio([100, 101], [200, 201], higher_is_better=True).verdict == "better"
    assert paired_ratio([100, 101], [200, 201]).sentence().startswith("worse with binding by 99.5%")


@pytest.mark.parametrize(("candidates", "rounds", "drift"), [(2, 2, 0), (4, 5, 0), (4, 5, 0.002), (8, 3, 0)])
def test_identical_candidates_get_one_false_verdict_in_twenty_between_them(candidates, rounds, drift):
    noise, false_verdicts = random.Random(0), 0
    for _ in range(TRIALS):
        values = [[] for _ in range(candidates + 1)]
        for place, (_, side) in enumerate(interleaved(values, rounds)):
            side.append(100 * noise.lognormvariate(0, 0.01) * (1 + drift * place))
        ratios = [paired_ratio(values[-1], side, confidence=confidence_for_each(candidates)) for side in values[:-1]]
        false_verdicts += any(ratio.verdict != "no-measurable-difference" for ratio in ratios)
    assert false_verdicts <= 0.06 * TRIALS
