"""The lines of jobs that were followed."""

import sys

import pytest

from nemo_numa._logs.job_ranks import JobRanks, binding_fault
from tests.commands.report.test_report import report  # noqa: F401
from tests.rank.conftest import execute  # noqa: F401
from tests.rank.follow.conftest import add_driver_program, followed, on_two_nodes  # noqa: F401
from tests.support.logs import job_lines, rank_line
from tests.support.standins import fake_gpus, rank_lines, torchrun_env

# ruff: noqa: F811
GPUS = ["00ff:01:00.0", "00ff:02:00.0"]
WORKERS = """
import multiprocessing, os, subprocess, sys
from driver_program import use as work_on
def spawn(gpu):
    worker = multiprocessing.get_context("fork").Process(target=work_on, args=[gpu])
    worker.start()
    worker.join()
def start(gpu, **variables):
    subprocess.run([sys.executable, __file__, f"work_on({gpu})"], env={**os.environ, **variables}, check=True)
def rank(number, gpu):
    start(gpu, LOCAL_RANK=str(number), RANK=str(number), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
exec(sys.argv[1])
"""


@pytest.fixture
def real_log(execute, tmp_path):
    add_driver_program(tmp_path)

    def real_log(steps, gpus=GPUS):
        (tmp_path / "train.py").write_text(WORKERS)
        env = {"FAKE_GPUS": fake_gpus(gpus), "NEMO_NUMA_NODES": ",".join(f"{gpu}=0" for gpu in gpus)}
        command = [sys.executable, "-m", "nemo_numa.run", "--", "train.py", steps]
        result = execute(command, env)
        assert result.returncode == 0, result.stderr
        return result.stderr.splitlines()

    return real_log


def worker(place, pid=None, **changes):
    return rank_line(place, **{"world": "unknown", "pid": pid or 100 + place, **changes}).replace(
        f" rank={place} ", " rank=unknown "
    )


def following(host):
    return worker(0, 7, host=host, gpu_pci="none", numa="none", status="following", expect="a_line")


def wrapper(host, pid=7, **changes):
    return rank_line(0, 1, host=host, pid=pid, **changes)


@pytest.mark.parametrize(
    ("steps", "world"),
    [
        pytest.param("spawn(0); spawn(1)", None, id="no launcher"),
        pytest.param("start(1, LOCAL_RANK='1', WORLD_SIZE='2'); work_on(0)", 2, id="as Lightning"),
        pytest.param("start(0, LOCAL_RANK='1', WORLD_SIZE='2'); work_on(1)", 2, id="as Lightning, other devices"),
        pytest.param("rank(1, 1); spawn(0)", 2, id="worker 0 has no number"),
        pytest.param("spawn(0); rank(0, 0); rank(1, 1)", 2, id="a tool runs first"),
        pytest.param("rank(0, 1); rank(1, 1)", 2, id="one rank moves"),
    ],
)
def test_two_real_workers_count_as_two(real_log, report, steps, world):
    log = real_log(steps)
    result = report(log)
    assert (result.codes(), result.json["statuses"], result.json["world"]) == ([], {"bound": 2}, world), log
    assert not {"mixed-attempts", "damaged-lines", "rank-moved"} & set(result.codes("warnings"))
    assert result.json["restarted"] == 0
    assert report(log, "--world", 3).json["missing"]["count"] == 1


def test_a_real_wrapper_gives_way_to_its_ranks(real_log, report):
    log = real_log("rank(0, 0); rank(1, 0)", GPUS[:1])
    assert [line["world"] for line in rank_lines("\n".join(log))] == ["1", "2", "2"]
    result = report(log)
    assert (result.codes(), result.json["ranks"], result.json["world"]) == ([], 2, 2)
    alone = report(real_log("pass", GPUS[:1])).json
    assert (alone["ok"], alone["ranks"], alone["world"], alone["by_guess"]) == (True, 1, 1, 1)


def test_a_real_job_in_which_nobody_binds(real_log, report):
    result = report(real_log("pass"))
    assert (result.returncode, result.codes(), result.json["ranks"]) == (1, ["never-bound"], 0)


@pytest.mark.parametrize("program", ["use(0)", "import_silent_runtime()"])
def test_the_remedy_for_a_lone_process_that_was_left_alone_works(followed, report, program):
    [finding] = report(followed(program).stderr.splitlines()).json["findings"]
    assert finding["code"] == "never-bound"
    assert all(words in finding["message"] for words in ("only GPU 0", "CuPy", "CUDA_VISIBLE_DEVICES"))
    assert report(followed(program, {"CUDA_VISIBLE_DEVICES": "2"}).stderr.splitlines()).codes() == []


def test_a_real_guess_shows_the_policy_that_it_ends_with(followed, report):
    log = followed("use(0)", {**torchrun_env(0, 2), "NEMO_NUMA_MEMORY": "auto"}).stderr
    assert rank_lines(log)[0]["memory"] == "bind:0"
    assert report(log.splitlines()).json["layouts"][0]["ranks"][0]["memory"] == "preferred-many:0"


def test_a_kernel_without_numa_gives_no_finding(execute, standins, report):
    command = [standins.forbid_mempolicy, sys.executable, "-m", "nemo_numa.run", "--numa-nodes=0", "--", "true"]
    result = report(execute(command, {**torchrun_env(0, 1), "NO_NUMA": "1"}).stderr.splitlines())
    assert (result.returncode, result.json["statuses"], result.json["warnings"]) == (0, {"bound": 1}, [])


def test_a_host_that_followed_in_vain_is_named_to_every_reader(report):
    lines = [following("n0"), following("n1"), *map(worker, range(4))]
    result = report(lines)
    assert result.codes() == ["host-never-bound"] and "on n1," in result.json["findings"][0]["message"]
    job = JobRanks()
    for line in lines:
        job.read(line)
    assert binding_fault(job, wanted=True) == "shows no bound rank on n1"


def test_the_latest_line_of_a_process_counts(report):
    [layout] = report([worker(0, pid=9), worker(3, pid=9)]).json["layouts"]
    assert [(rank["local_rank"], rank["numa"]) for rank in layout["ranks"]] == [(3, 1)]


def test_actors_that_are_all_local_rank_0_make_one_layout_in_any_order(report):
    actors = [worker(place, local_rank=0) for place in (0, 1, 2, 3, 7, 5, 6, 4)]
    result = report(actors)
    assert (result.codes(), result.json["ranks"], len(result.json["layouts"])) == ([], 8, 1)
    actors[-1] = worker(4, local_rank=0, nics="mlx5_1:1")
    assert report(actors).codes() == ["odd-host"]


def test_a_worker_without_a_number_hides_no_missing_rank(report):
    result = report([worker(0), *job_lines()[1:7]])
    assert result.json["missing"] == {"count": 1, "ranks": "0,7"}
    assert "1 of the ranks logged nothing, among 0, 7" in result.json["findings"][0]["message"]
    assert report([worker(0), *job_lines()[:7]]).json["missing"] == {"count": 1, "ranks": "7"}


def test_a_sibling_does_not_cure_a_workers_error(report):
    error = "[nemo_numa] error: host=n0 rank=unknown local_rank=0 code=no-locality no node. Remedy: state it."
    for lines in ([error, worker(0)], [worker(0), error]):
        result = report([following("n0"), *lines])
        assert (result.codes(), result.json["ranks"]) == (["no-locality"], 1)
    assert report([error, worker(0, restart=1)]).codes() == []


@pytest.mark.parametrize(("world", "restart"), [("unknown", 1), (4, 0)])
def test_workers_of_an_earlier_attempt_are_not_counted(report, world, restart):
    first = [worker(place, world=world, status="unbound") for place in range(4)]
    result = report([*first, *(worker(place, 200 + place, world=world, restart=restart) for place in range(4))])
    assert (result.codes(), result.json["statuses"]) == ([], {"bound": 4})


def test_one_process_on_all_the_gpus_is_no_finding(report):
    spanning = {"gpus": "0000:18:00.0,0000:48:00.0", "numa_nodes": "0-1", "cpus": "0-31", "gpu_from": "used"}
    warning = "[nemo_numa] warning: host=n0 rank=unknown local_rank=0 code=gpus-span-nodes two nodes. Remedy: none."
    for lines in ([worker(0, memory="bind:0-1", **spanning)], [worker(0, status="unbound", **spanning)], [warning]):
        assert report([following("n0"), *lines]).codes() == []


def test_a_second_run_in_the_same_file_that_binds_nothing(report):
    good_run = [following("n0"), *job_lines(4)]
    assert report([*good_run, following("n0")]).codes() == ["never-bound"]
    assert report(good_run * 2).codes() == []
    newest_first = report(good_run[::-1])
    assert (newest_first.codes(), newest_first.codes("warnings")) == ([], ["mixed-attempts"])


def test_wrappers_on_several_hosts(report):
    ranks = [rank_line(rank, 2, per_host=1) for rank in range(2)]
    result = report([wrapper("n0"), ranks[0], wrapper("n1"), ranks[1]])
    assert (result.codes(), result.codes("warnings"), result.json["ranks"]) == ([], [], 2)
    sweep = report([wrapper("n0"), wrapper("n0", 8, gpu_pci="0000:28:00.0"), wrapper("n1")]).json
    assert (sweep["ok"], sweep["ranks"], sweep["world"]) == (True, 3, None)
