"""Ordinary programs end up beside the GPUs that they use, and otherwise behave as they do without nemo_numa."""

import pytest

from nemo_numa._rank.idsets import format_list
from tests.launchers.views import OUR_VARIABLES
from tests.real_programs.catalog import PROGRAMS, Program
from tests.support.standins import rank_lines, warning_codes


def runs_of(*names, site=True):
    """Parametrize a test by program and way. One xdist worker gets all tests of a program, and runs it once."""
    return pytest.mark.parametrize(
        ("program", "way"),
        [
            pytest.param(PROGRAMS[name], way, id=f"{name}-{way}", marks=pytest.mark.xdist_group(name))
            for name in names
            for way in PROGRAMS[name].ways
            if site or way != "site"
        ],
    )


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in PROGRAMS])
def test_unwrapped_program_works_on_the_gpus_that_it_names(node, name):
    """The other tests take a program's word for its GPUs, so here the stand-in's count of work confirms that word."""
    result = node.result_of(PROGRAMS[name], "unwrapped")
    assert result.exit_status == PROGRAMS[name].exit_status and result.reports, result.log
    for process, report in result.reports.items():
        if report["worked"] is not None:
            assert (process, report["worked"], report["masks"]) == (process, report["uses"], [node.cpus])


@runs_of(*PROGRAMS)
def test_every_thread_is_beside_the_gpus_that_its_process_uses(node, program, way):
    result = node.result_of(program, way)
    assert result.reports.keys() == node.result_of(program, "unwrapped").reports.keys(), result.log
    masks = {process: report["masks"] for process, report in result.reports.items()}
    assert masks == {process: [report["wanted"]] for process, report in result.reports.items()}, result.log


@runs_of(*PROGRAMS)
def test_program_behaves_as_it_does_unwrapped(node, program, way):
    plain, result = node.result_of(program, "unwrapped"), node.result_of(program, way)
    assert (result.output, result.exit_status) == (plain.output, plain.exit_status), result.log
    for sign_of_trouble in ("Traceback", "Exception ignored", "DeprecationWarning", "[nemo_numa] error"):
        assert result.log.count(sign_of_trouble) == plain.log.count(sign_of_trouble), result.log


@runs_of(*PROGRAMS)
def test_every_process_has_the_threads_and_signal_handlers_that_it_has_unwrapped(node, program, way):
    plain, result = node.result_of(program, "unwrapped"), node.result_of(program, way)
    for process, report in plain.reports.items():
        assert (process, result.reports[process]["traces"]) == (process, report["traces"])


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["installed", "carried"])
def test_graph_capture_survives_under_the_asynchronous_allocator(real_node, way):
    """The stand-in has no graphs. On it, `allocators` shows that the allocator is never asked."""
    result = real_node.result_of(Program("python graph_capture.py"), way)
    assert (result.exit_status, result.output) == (0, ["Replayed: 100.0"]), result.log


@runs_of("plain-torch")
def test_thread_pools_fit_the_narrowed_mask(node, program, way):
    reports = node.result_of(program, way).reports
    with_pools = {case: report for case, report in reports.items() if case.startswith("computes_")}
    assert len(with_pools) == 5
    for case, report in with_pools.items():
        assert max(report["torch"], *report["pools"]) <= len(report["wanted"]), (case, report)


@runs_of("plain-torch")
def test_log_says_where_a_process_is_and_why(node, program, way):
    result = node.result_of(program, way)
    reasons = {"only_selects": "selected", "moves_its_model": "used", "uses_two_gpus": "used"}
    for case, reason in reasons.items():
        last_line = rank_lines(result.case_logs[case])[-1]
        [mask] = result.reports[case]["masks"]
        assert (case, last_line["cpus"], last_line.get("gpu_from")) == (case, format_list(mask), reason)
    if len(set(map(tuple, node.cpus_beside.values()))) > 1:
        assert "[nemo_numa]" not in result.case_logs["uses_no_gpu"] + result.case_logs["uses_only_gpu_0"]
    with_loader = result.case_logs["forks_a_loader_at_once"]
    assert len({line["pid"] for line in rank_lines(with_loader)}) == 1, with_loader


@runs_of("plain-torch")
def test_only_a_process_with_gpus_on_several_nodes_is_warned(node, program, way):
    if not node.ends_are_on_two_nodes:
        pytest.skip("this needs GPUs on two NUMA nodes")
    logs = node.result_of(program, way).case_logs
    for case in ("uses_two_gpus", "data_parallel"):
        assert len(warning_codes(logs[case])) == 1, logs[case]
    for case in ("moves_its_model", "only_selects", "forks_a_loader_at_once", "frees_its_memory"):
        assert warning_codes(logs[case]) == [], logs[case]


@runs_of("lightning")
def test_lightning_starts_its_ranks_as_it_does_unwrapped(node, program, way):
    plain, result = node.result_of(program, "unwrapped"), node.result_of(program, way)
    processes = [process for process, report in plain.reports.items() if "argv" in report]
    assert processes
    for process in processes:
        before, after = plain.reports[process], result.reports[process]
        assert after["argv"] == before["argv"]
        assert set(after["variables"]) ^ set(before["variables"]) <= {*OUR_VARIABLES, "PYTHONPATH"}


@runs_of("lightning")
def test_lightnings_rank_is_warned_if_its_device_is_on_another_node_than_its_local_rank(node, program, way):
    if not node.ends_are_on_two_nodes:
        pytest.skip("this needs GPUs on two NUMA nodes")
    assert set(warning_codes(node.result_of(program, way).log)) == {"gpu-changed"}


@runs_of("exports-a-rank")
def test_helpers_inherit_the_binding_silently(node, program, way):
    log = node.result_of(program, way).log
    assert [line["status"] for line in rank_lines(log) if line["status"] != "following"] == ["bound"], log
    assert warning_codes(log) == []


@runs_of("torchrun-ddp-and-fsdp", "jax-ranks", site=False)
def test_a_rank_is_bound_from_its_start_when_the_environment_names_its_gpus(node, program, way):
    reports = node.result_of(program, way).reports
    ranks = [report for process, report in reports.items() if process.startswith(("ddp", "variable"))]
    assert len(ranks) == 2
    assert [rank["cpus_at_start"] for rank in ranks] == [rank["wanted"] for rank in ranks]


@pytest.mark.xdist_group("torchrun-ddp-and-fsdp")
def test_the_sites_switch_leaves_a_rank_alone_until_it_turns_to_a_gpu(node):
    reports = node.result_of(PROGRAMS["torchrun-ddp-and-fsdp"], "site").reports
    starts = {tuple(report["cpus_at_start"]) for report in reports.values() if "cpus_at_start" in report}
    assert starts == {tuple(node.cpus)}
