import subprocess
import sys

import pytest

from nemo_numa._logs import job_ranks
from tests.support.cli import assert_one_clear_line, nemo_numa
from tests.support.in_process import command
from tests.support.logs import job_lines, rank_line, write
from tests.support.paths import ROOT

ERROR = "[nemo_numa] error: host=n1 rank=5 local_rank=1 code=no-locality the GPU has no node. Remedy: state it."


@pytest.fixture
def report(tmp_path):
    return lambda lines, *flags: command("report", "--json", *flags, write(tmp_path / "job.log", lines))


def bridge_line(rank, number=None):
    who = f"host=n{rank // 4} rank={number or rank} local_rank={rank % 4}"
    return f"[numactl_local] {who} gpu_pci=0000001{rank % 4}:01:00.0 numa={rank % 4 // 2}"


def test_equal_hosts_are_one_layout(report):
    result = report(job_lines(16))
    assert (result.returncode, result.json["statuses"], result.json["warnings"]) == (0, {"bound": 16}, [])
    [layout] = result.json["layouts"]
    assert layout["hosts"] == ["n0", "n1", "n2", "n3"]
    assert [rank["numa"] for rank in layout["ranks"]] == [0, 0, 1, 1]


def test_the_table_names_the_odd_host_and_the_total(tmp_path):
    lines = [*job_lines(12)[:-1], rank_line(11, 12, nics="mlx5_2:1", node="m7", host="n2")]
    lines[8:11] = [rank_line(rank, 12, node="m7") for rank in range(8, 11)]
    result = command("report", write(tmp_path / "job.log", lines))
    assert "2 hosts: n0, n1" in result.stdout
    assert "finding: n2@m7: fewer NICs (3, not 4)" in result.stdout
    assert result.stdout.endswith("12 of 12 ranks: 12 bound.\n")


def test_it_reads_what_the_binder_really_writes():
    env = {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "2", "NEMO_NUMA_NODES": "0"}
    bound = nemo_numa("run", "--", "true", env=env).stderr
    failed = nemo_numa("run", "--", "true", env={**env, "RANK": "1", "NEMO_NUMA_NODES": "999"}).stderr
    result = nemo_numa("report", input=bound + failed)
    assert result.returncode == 1
    assert "rank 1 on" in result.stdout and "(code=bad-node)" in result.stdout
    assert "1 of 2 ranks" in result.stdout and "missing" not in result.stdout


def test_missing_ranks_are_named_as_ranges(report):
    result = report([rank_line(rank, 16) for rank in (0, 1, 2, 4, 5, 6, 7)])
    assert (result.returncode, result.codes()) == (1, ["missing-ranks"])
    assert result.json["missing"] == {"count": 9, "ranks": "3,8-15"}


def test_a_huge_world_costs_nothing(report):
    assert report([rank_line(0, 2_000_000_000)]).json["missing"]["ranks"] == "1-1999999999"


def test_an_error_counts_once_though_torchrun_repeats_it(report):
    lines = job_lines()
    lines[5] = ERROR
    result = report([*lines, f"  traceback : {ERROR}"])
    assert result.codes() == ["no-locality"]
    assert [(error["rank"], error["host"]) for error in result.json["errors"]] == [(5, "n1")]


def test_a_restart_replaces_the_earlier_attempt_in_either_order(report):
    first, second = job_lines(status="unbound"), job_lines(restart=1)
    for lines in (first + second, second + first, [ERROR, *second]):
        result = report(lines)
        assert (result.returncode, result.json["ranks"], result.json["restarted"]) == (0, 8, 8)
    assert result.codes("warnings") == ["recovered"]


def test_a_restart_that_fails_is_not_hidden_by_the_attempt_before(report):
    result = report([*job_lines(), ERROR])
    assert (result.codes(), result.json["ranks"]) == (["no-locality"], 7)


def test_a_job_that_shrank_is_judged_by_its_new_size(report):
    result = report(job_lines(8) + job_lines(4, restart=1))
    assert (result.returncode, result.json["world"], result.json["ranks"]) == (0, 4, 4)


@pytest.mark.parametrize("restart", [0, 1])
def test_a_second_attempt_with_half_the_ranks_is_pointed_out(report, restart):
    again = job_lines(16, restart=restart)
    result = report(job_lines(16) + again[:8])
    assert result.codes("warnings") == ["mixed-attempts"]
    assert "ranks 8-15 on n2, n3" in result.json["warnings"][0]["message"]
    assert report(job_lines(16) + again).codes("warnings") == []


def test_the_logs_of_two_jobs_are_noticed(report):
    assert "mixed-jobs" in report(job_lines(8) + job_lines(4)).codes()
    assert report([*job_lines(4), *job_lines(4, host="other")]).codes("warnings") == ["rank-moved"]


def test_spawned_processes_that_share_a_rank_number_all_count(report):
    assert report([rank_line(0, 1, local_rank=place) for place in range(4)]).json["ranks"] == 4


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"memory": "first-touch", "status": "partial"}, "first-touch"),
        ({"status": "partial"}, "partial"),
        ({"status": "unbound", "numa": "none", "gpu_pci": "none"}, "unbound"),
    ],
)
def test_a_rank_that_is_not_fully_bound_is_named(report, changes, code):
    result = report([*job_lines()[:7], rank_line(7, **changes)])
    assert (result.returncode, result.codes()) == (1, [code])
    assert "rank 7 on n1" in result.json["findings"][0]["message"]


def test_an_unbound_rank_does_not_make_its_host_odd(report):
    assert report([*job_lines()[:7], rank_line(7, status="unbound", cpus="0-31", nics="none")]).codes() == ["unbound"]


@pytest.mark.parametrize("odd", [0, 7])
def test_of_two_hosts_the_poorer_is_odd(report, odd):
    lines = job_lines()
    lines[odd] = rank_line(odd, cpus="20-23")
    expected = [{"host": f"n{odd // 4}", "differences": ["fewer CPUs (a rank has 4, not 16)"]}]
    assert report(lines).json["odd_hosts"] == expected


def test_other_addresses_and_cpu_numbers_are_the_same_layout(report):
    lines = [*job_lines()[:7], rank_line(7, gpu_pci="abcd:00:00.0", cpus="40-55", future_key="x")]
    assert len(report(lines).json["layouts"]) == 1


def test_megatron_bridge_lines_are_read_as_unconfirmed(report):
    script = ['echo "[numactl_local] host=$(hostname) rank=${RANK}"', '|| { echo "[numactl_local] numactl not found"']
    result = report(script + [bridge_line(rank) for rank in range(8)])
    assert (result.returncode, result.json["statuses"]) == (0, {"unconfirmed": 8})
    assert result.codes("warnings") == ["unconfirmed", "world-unknown"]
    assert result.json["layouts"][0]["ranks"][3]["gpu_pci"] == "0013:01:00.0"
    assert report([bridge_line(rank) for rank in range(8)], "--world", 10).json["missing"]["ranks"] == "8-9"


def test_megatron_bridge_without_rank_numbers_or_with_errors(report):
    unnumbered = [bridge_line(rank, "unknown") for rank in range(8)]
    assert report(unnumbered * 2, "--world", 9).json["missing"]["count"] == 1
    result = report(
        ["[pod/job-3/node] [numactl_local] invalid NUMA node for local_rank=2 gpu_pci=0000:18:00.0 numa=-1"]
    )
    assert [(error["host"], error["local_rank"]) for error in result.json["errors"]] == [("job-3", 2)]


@pytest.mark.parametrize("cut", range(12, len(rank_line(7)), 9))
def test_a_line_that_is_cut_never_counts(report, cut):
    result = report([*job_lines()[:7], rank_line(7)[:cut]])
    assert (result.json["missing"]["ranks"], result.codes("warnings")) == ("7", ["damaged-lines"])


def test_a_log_without_rank_lines_is_a_finding(report):
    result = report(['  File "/lib/nemo_numa/run.py", line 3', "step 1"])
    assert (result.returncode, result.codes()) == (1, ["no-rank-lines"])


def test_rays_folded_lines_name_the_variable_that_unfolds_them(report):
    folded = "\x1b[32m [repeated 3x across cluster] (Ray deduplicates logs by default.)\x1b[0m"
    actor = "\x1b[36m(RayTrainWorker pid=41, ip=10.0.0.2)\x1b[0m "
    first, last = actor + rank_line(0, 4), actor + rank_line(3, 4) + folded
    for lines in ([first, last], [first]):  # Ray holds the folded line back for some seconds.
        [finding] = report(lines).json["findings"]
        assert "RAY_DEDUP_LOGS=0" in finding["message"] and "NeMo-Run" not in finding["message"]
    assert "ray-folded-lines" in report([last.replace("world=4", "world=unknown")]).codes("warnings")
    assert report([actor + ERROR + folded]).json["errors"][0]["message"].endswith("state it.")


def test_nemo_run_is_named_only_for_what_its_live_view_shows(report):
    assert "NeMo-Run" in report([rank_line(0), rank_line(7)]).json["findings"][0]["message"]
    assert "NeMo-Run" not in report(job_lines()[:4]).json["findings"][0]["message"]


def test_control_codes_in_a_log_stay_text(tmp_path):
    result = command("report", write(tmp_path / "job.log", [ERROR + "\x1b]0;title\x07 [bold]x"]))
    assert "\x1b" not in result.stdout and "[bold]x" in result.stdout


def test_too_many_ranks_are_refused(report, monkeypatch):
    monkeypatch.setattr(job_ranks, "MOST_RANKS", 7)
    assert_one_clear_line(report(job_lines()), 2, "too-many-ranks")


def test_the_benchmark_script_runs():
    script = [sys.executable, ROOT / "scripts/bench-report", "--ranks", "64", "--megabytes", "3", "--gzip"]
    assert subprocess.run(script, capture_output=True, text=True, check=True).stdout.startswith("3 MB, 64 ranks")


@pytest.mark.parametrize(
    ("room", "differences"),
    [
        ("60.0GiB", ["less room (a rank has 60.0GiB, not 240.0GiB)"]),
        ("225.0GiB", ["less room (a rank has 225.0GiB, not 240.0GiB)"]),
        ("480.0GiB", ["more room (a rank has 480.0GiB, not 240.0GiB)"]),
        ("239.6GiB", []),
    ],
)
def test_a_host_with_other_room_is_odd(report, room, differences):
    result = report([*job_lines(12, room=room)[:4], *job_lines(12, room="240.0GiB")[4:]])
    assert result.json["odd_hosts"] == [{"host": "n0", "differences": differences}] * bool(differences)
    assert (result.returncode, len(result.json["layouts"])) == ((1, 2) if differences else (0, 1))
