"""How the ranks know their GPUs: the field `gpu_from`."""

import pytest

from tests.commands.report.test_report import report  # noqa: F401
from tests.support.in_process import command
from tests.support.logs import job_lines, rank_line, write

# ruff: noqa: F811
GUESSED = job_lines(gpu_from="environment")
USED = job_lines(gpu_from="used")


def counts(result):
    return result.json["by_evidence"], result.json["by_guess"]


def test_confirmed_ranks_and_guesses_are_counted(report, tmp_path):
    lines = [*GUESSED, *USED[:4], rank_line(4, gpu_from="selected"), rank_line(5, gpu_from="stated")]
    result = report([*GUESSED[:5], *GUESSED[6:], *lines[8:]])
    assert (result.returncode, counts(result), result.codes("warnings")) == (0, (6, 2), ["guess-unconfirmed"])
    assert result.json["gpu_from"] == {"used": 4, "selected": 1, "stated": 1, "environment": 2}
    message = result.json["warnings"][0]["message"]
    assert "ranks 6-7 on n1" in message and "compiled" in message and "gpus_per_rank" in message
    text = command("report", write(tmp_path / "job.log", lines)).stdout
    assert text.endswith("6 ranks placed by evidence, 2 by an unconfirmed guess.\n8 of 8 ranks: 8 bound.\n")


def test_confirmed_line_turns_a_guess_into_evidence(report):
    def confirmed(rank, gpu):
        return f"[nemo_numa] confirmed: host=n0 rank={rank} local_rank={rank} gpu_pci={gpu} gpu_from=used"

    result = report(
        [*GUESSED, confirmed(0, "0000:18:00.0"), confirmed(1, "0000:28:00.0"), confirmed(2, "0000:ff:00.0")]
    )
    assert (result.codes(), result.json["ranks"], counts(result)) == ([], 8, (2, 6))
    alone = rank_line(0, world=1, pid=7, gpu_from="environment")
    assert counts(report([alone, confirmed(0, "0000:18:00.0")])) == (1, 0)


@pytest.mark.parametrize("pid", [{}, {"pid": 7}])
@pytest.mark.parametrize(
    ("end", "memory"),
    [
        (" memory=preferred-many:0", "preferred-many:0"),
        (" memory=preferred-many:0step 1", "preferred-many:0"),
        ("", "bind:0-1"),
    ],
)
def test_confirmed_line_replaces_the_policy_of_a_guess(report, pid, end, memory):
    guess = rank_line(0, world=1, memory="bind:0-1", gpu_from="environment", **pid)
    result = report(
        [guess, f"[nemo_numa] confirmed: host=n0 rank=0 local_rank=0 gpu_pci=0000:18:00.0 gpu_from=used{end}"]
    )
    assert result.json["layouts"][0]["ranks"][0]["memory"] == memory


TWO_BINDERS = "[nemo_numa] warning: host=n0 rank=0 local_rank=0 code=two-binders it has moved. Remedy: remove it."


@pytest.mark.parametrize(
    ("further", "warnings"),
    [
        pytest.param([TWO_BINDERS, rank_line(0, cpus="0-31", gpu_from="used")], ["two-binders"], id="a wider mask"),
        pytest.param([rank_line(0, memory="interleave:0-1", gpu_from="used")], [], id="the program's own policy"),
        pytest.param([rank_line(0, cpus="0-31", gpu_from="used")], ["mixed-attempts"], id="a rerun on other CPUs"),
        pytest.param([TWO_BINDERS, USED[0]], ["two-binders", "mixed-attempts"], id="a rerun that warns"),
    ],
)
def test_a_rank_that_keeps_what_its_program_set_has_not_started_again(report, further, warnings):
    assert report([*USED, *further]).codes("warnings") == warnings


def test_a_rank_that_learns_more_has_not_started_again(report):
    moved = rank_line(0, gpu_pci="0000:48:00.0", numa=1, gpu_from="used")
    widened = rank_line(0, gpus="0000:18:00.0,0000:48:00.0", numa_nodes="0-1", gpu_from="used")
    result = report([*GUESSED, rank_line(1, gpu_from="selected"), moved, widened, *USED[1:]])
    assert (result.codes(), result.codes("warnings"), counts(result)) == ([], [], (8, 0))


def test_a_new_guess_is_a_new_attempt(report):
    result = report([*GUESSED, *USED, *GUESSED[:4], *USED[:4]])
    assert result.codes("warnings") == ["mixed-attempts"] and "ranks 4-7" in result.json["warnings"][0]["message"]


def test_older_logs_claim_neither_evidence_nor_a_guess(report, tmp_path):
    result = report(job_lines())
    assert (counts(result), result.json["gpu_from"], result.codes("warnings")) == ((0, 0), {}, [])
    assert "evidence" not in command("report", write(tmp_path / "job.log", job_lines())).stdout


def test_other_output_may_run_into_the_last_value(report):
    assert counts(report([f"{line}step 1" for line in USED])) == (8, 0)


def test_a_bind_to_all_nodes_is_not_blamed_for_a_kill(report):
    assert report([*job_lines(memory="bind:0-1", gpu_from="used"), "srun: error: n1: task 4: Killed"]).codes() == []
