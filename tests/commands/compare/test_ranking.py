"""Several candidates against one baseline."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from nemo_numa._commands.compare.sides import Sides
from tests.support.in_process import command
from tests.support.logs import rank_line

# A run takes $COST, or else 100, and a little noise. Every bound run logs the same placement.
JOB = f"""
echo ${{COST:-off}} >> runs
[ $NEMO_KUBEFLOW_NUMA_BINDING = 0 ] || echo '{rank_line(0)}'
echo took ${{COST:-100}}.$(( $(wc -l < runs) * 3 % 7 ))1
"""


def compare(settings, *flags):
    candidates = [word for setting in settings.split() for word in ("--candidate", setting)]
    return command("compare", "--metric", r"took ([\d.]+)", *candidates, *flags)


def run(settings, *flags):
    return compare(settings, "--pairs", 4, *flags, "--", "sh", "-c", JOB)


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ("cpus=node cpus=exclusive cpus=node", ["cpus=node", "cpus=exclusive"]),
        ("cpus=node memory=host", ["cpus=node memory=host"]),
        ("cpus=node A=1 NEMO_NUMA_CPUS=socket", ["cpus=node A=1", "NEMO_NUMA_CPUS=socket A=1"]),
        ("A=1 A=2 B=1 B=2", ["A=1 B=1", "A=1 B=2", "A=2 B=1", "A=2 B=2"]),
    ],
)
def test_each_value_of_a_name_is_a_candidate(settings, labels):
    assert [side.label for side in Sides(["off"], settings.split()).candidates] == labels


def test_candidates_are_interleaved_ranked_and_can_be_compared_again():
    settings = "COST=110 COST=95 COST=90 COST=100"
    result = run(settings, "--json", "--log-dir", "logs", "--svg", "gain.svg").json
    one_round = ["110", "95", "90", "100", "off"]
    assert Path("runs").read_text().split() == (one_round + one_round[::-1]) * 2
    ranking = [(each["candidate"], each["verdict"]) for each in result["ranking"]]
    assert ranking == [
        ("COST=90", "better"),
        ("COST=95", "better"),
        ("COST=100", "no-measurable-difference"),
        ("COST=110", "worse"),
    ]
    assert (result["use"], result["candidate"], result["missed_gain"]) == ("COST=90", "COST=90", None)
    assert (result["ratio"], result["confidence"]) == (pytest.approx(0.9, abs=0.005), pytest.approx(0.9875))
    assert [each["setting"] for each in result["runs"][:5]] == [*settings.split(), "off"]

    picture = ElementTree.parse("gain.svg")
    heights = [float(dot.get("cy")) for dot in picture.iterfind(".//{*}circle")]
    assert len(set(heights)) == 20 + 4 and max(heights) < float(picture.getroot().get("height"))

    logs = [word for number in range(1, 5) for word in ("--on", f"logs/candidate{number}-*")]
    again = compare(settings, "--off", "logs/baseline-*", *logs).stdout
    assert "Result: use COST=90." in again and "98.75% interval" in again


def test_for_a_rate_the_highest_wins():
    assert run("COST=90 COST=120 COST=110", "--json", "--higher-is-better").json["use"] == "COST=120"


def test_no_candidate_may_be_better():
    said = run("COST=110 COST=100").stdout
    assert "Result: no candidate is measurably better than binding off" in said and "could have missed" in said


def test_candidates_that_place_the_ranks_alike_are_named():
    [warning] = run("cpus=node cpus=socket", "--json").json["warnings"]
    assert warning["code"] == "same-placement" and "cpus=node and cpus=socket" in warning["message"]
