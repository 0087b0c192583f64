"""The rules, as tables. The host has four GPUs: 0 and 1 on node 0, 2 and 3 on node 1."""

from dataclasses import replace

import pytest

from nemo_numa._rank.bind.decision import (
    Asker,
    Confirm,
    Event,
    Evidence,
    Fail,
    Kind,
    Move,
    Placed,
    Role,
    State,
    Stay,
    decide,
)

NODES = (0, 0, 1, 1)
ALL = (0, 1, 2, 3)
LONE = Role(gpu_nodes=NODES, lone_group_size=1)
WORKER = Role(gpu_nodes=NODES)
RANK_3 = Role(is_rank=True, gpu_nodes=NODES, guess=(3,), own_gpus=(3,), is_guess_safe=True)
RANK_1_OF_2 = Role(is_rank=True, gpu_nodes=NODES, guess=(1,), has_spare_gpus=True)
ONLY_RANK_OF_8_HOSTS = Role(is_rank=True, gpu_nodes=NODES, has_spare_gpus=True, lone_group_size=8)
ON_ONE_NODE = Role(gpu_nodes=(1, 1), lone_group_size=1)

START = Event(Asker.WRAPPER, Kind.START)
COMPILED = replace(START, is_silent=True)
CUDA = Event(Asker.HOOK, Kind.RUNTIME)
CUPY = replace(CUDA, is_silent=True)
WIDENED = Move(ALL, "environment", warning="gpu-guessed")


def select(*gpus, group=1):
    return Event(Asker.HOOK, Kind.SELECT, gpus, group)


def use(*gpus, group=1):
    return Event(Asker.HOOK, Kind.USE, gpus, group)


def state(*gpus):
    return Event(Asker.BIND, Kind.STATE, gpus)


def changed(gpus, source):
    return Move(gpus, source, warning="gpu-changed")


def decisions(role, events, placed=None):
    """The answer to each event in turn, where every move succeeds."""
    now, answers = State(role, placed=placed), []
    for event in events:
        answers.append(answer := decide(now, event))
        if isinstance(answer, Move):
            moves = now.moves + (event.kind is Kind.SELECT and now.placed is not None)
            now = replace(now, placed=Placed(answer.gpus, role.nodes_of(answer.gpus), answer.source), moves=moves)
        elif isinstance(answer, Confirm):
            now = replace(now, placed=replace(now.placed, source=answer.source))
        now = replace(now, evidence=now.evidence.after(event))
    return answers


CASES = {
    "no evidence": (LONE, [START, CUDA], Stay()),
    "a selection": (LONE, [select(3)], Move((3,), "selected")),
    "the last selection": (WORKER, [select(0), select(3)], changed((3,), "selected")),
    "selections on one node": (WORKER, [select(2), select(3)], Confirm("selected")),
    "two threads' selections": (WORKER, [select(0), select(0, 3)], Move((0, 3), "selected")),
    "use outranks selection": (WORKER, [select(0), use(3)], changed((3,), "used")),
    "and a later selection": (WORKER, [use(3), select(0)], Confirm("used")),
    "use confirms a selection": (WORKER, [select(3), use(3)], Confirm("used")),
    "the used GPUs only grow": (WORKER, [use(3), use(0)], Move((0, 3), "used")),
    "a stated GPU outranks use": (WORKER, [use(3), state(0)], changed((0,), "stated")),
    "and later use": (WORKER, [state(0), use(3)], Confirm("stated")),
    "a stated GPU 0 binds a lone process": (LONE, [state(0)], Move((0,), "stated")),
    "whole groups": (replace(WORKER, gpus_per_rank=2), [select(3)], Move((2, 3), "selected")),
    "an incomplete group": (Role(gpu_nodes=(0, 0, 1), gpus_per_rank=2), [use(2)], Move((2,), "used")),
    # One rank for each GPU.
    "a safe guess": (RANK_3, [START], Move((3,), "environment")),
    "a guess that is confirmed": (RANK_3, [START, use(3)], Confirm("used")),
    "a guess is no news": (RANK_3, [START, CUDA], Confirm("environment")),
    "a rank that also uses GPU 0": (RANK_3, [START, use(3), use(0)], Confirm("used")),
    "a rank that restores GPU 0": (RANK_3, [START, select(3), select(0)], Confirm("selected")),
    "a rank that uses only another GPU": (RANK_3, [START, select(3), use(0)], changed((0,), "used")),
    "and then its own": (RANK_3, [START, use(0), use(3)], changed((3,), "used")),
    "a JAX rank that opens every GPU": (RANK_3, [START, use(*ALL)], Confirm("used")),
    # Fewer ranks than GPUs.
    "a guess that may be wrong": (RANK_1_OF_2, [START], Move((1,), "environment", is_tentative=True)),
    "and is": (RANK_1_OF_2, [START, select(2)], changed((2,), "selected")),
    "a guess that nothing will confirm": (replace(RANK_1_OF_2, follows=False), [START], Move((1,), "environment")),
    "such a rank uses two GPUs": (RANK_1_OF_2, [START, use(1), use(2)], Move((1, 2), "used")),
    # GPU 0 alone.
    "a lone process selects GPU 0": (LONE, [select(0)], Stay()),
    "a lone process uses GPU 0": (LONE, [use(0)], Stay()),
    "and then another": (LONE, [use(0), use(1)], Move((0, 1), "used")),
    "a lone process comes back to GPU 0": (LONE, [select(3), use(0)], WIDENED),
    "and leaves it again": (LONE, [select(3), select(0), select(2)], Move((2,), "selected")),
    "a lone process that sees one node": (ON_ONE_NODE, [use(0)], Move((0,), "used")),
    "a worker uses GPU 0": (WORKER, [use(0)], Move((0,), "used")),
    "a member of a process group": (LONE, [select(0), use(0, group=2)], Move((0,), "used")),
    "a host's only rank gets no guess": (ONLY_RANK_OF_8_HOSTS, [START], Stay()),
    "and is lone in its job's group": (ONLY_RANK_OF_8_HOSTS, [use(0, group=8)], Stay()),
    "but not in a larger one": (ONLY_RANK_OF_8_HOSTS, [use(0, group=16)], Move((0,), "used")),
    # Programs that can't tell us their GPU.
    "visible GPUs on one node, before a runtime": (ON_ONE_NODE, [START], Stay()),
    "visible GPUs on one node": (ON_ONE_NODE, [CUDA], Move((0, 1), "environment")),
    "lone CuPy on one node": (ON_ONE_NODE, [CUPY], Move((0, 1), "environment")),
    "lone CuPy on two nodes": (LONE, [CUPY], Stay()),
    "a lone compiled program": (LONE, [COMPILED], Stay()),
    "no visible GPU": (Role(), [CUPY], Stay()),
    "a compiled rank": (RANK_3, [COMPILED], Move((3,), "environment")),
    "a CuPy rank": (RANK_3, [START, CUPY], Confirm("environment")),
    "a compiled rank with spare GPUs": (RANK_1_OF_2, [COMPILED], WIDENED),
    "a CuPy rank with spare GPUs": (RANK_1_OF_2, [START, CUPY], WIDENED),
    "a compiled rank that is alone": (ONLY_RANK_OF_8_HOSTS, [COMPILED], WIDENED),
    "an only rank that isn't followed": (replace(ONLY_RANK_OF_8_HOSTS, follows=False), [START], WIDENED),
    "a script that sets the device list": (RANK_3, [replace(COMPILED, changes_gpu_list=True)], WIDENED),
    # A process that keeps changing.
    "a third change of node": (WORKER, [select(gpu) for gpu in (0, 3, 0, 3)], changed((3,), "selected")),
    "a fourth": (WORKER, [select(gpu) for gpu in (0, 3, 0, 3, 0)], Move((0, 3), "selected", warning="several-gpus")),
    "a fifth": (WORKER, [select(gpu) for gpu in (0, 3, 0, 3, 0, 2)], Confirm("selected")),
    "use still counts then": (WORKER, [*map(select, (0, 3, 0, 3, 0)), use(2)], changed((2,), "used")),
}


@pytest.mark.parametrize(("role", "events", "expected"), CASES.values(), ids=CASES)
def test_answer_to_the_last_event(role, events, expected):
    assert decisions(role, events)[-1] == expected


INHERITED = Placed((3,), frozenset({1}), "used", is_own=False)


@pytest.mark.parametrize(
    ("role", "placed", "event", "expected"),
    [
        pytest.param(WORKER, INHERITED, use(3), Confirm("used"), id="its parent's GPU"),
        pytest.param(WORKER, INHERITED, use(0), Move((0,), "used"), id="a GPU of its own, with no warning"),
        pytest.param(LONE, INHERITED, use(0), WIDENED, id="GPU 0 frees a lone child"),
        pytest.param(LONE, INHERITED, CUDA, Confirm("used"), id="no evidence"),
        pytest.param(
            Role(gpu_nodes=(0,), guess=(0,), is_guess_safe=True),
            replace(INHERITED, gpus=(), has_same_gpu_list=False),
            Event(Asker.HOOK, Kind.START),
            Move((0,), "environment"),
            id="another device list",
        ),
        pytest.param(WORKER, Placed(None, frozenset({1}), "stated"), use(0), Confirm("stated"), id="a stated node"),
    ],
)
def test_process_that_has_a_binding_already(role, placed, event, expected):
    assert decisions(role, [event], placed) == [expected]


def test_gpu_that_was_refused_is_not_tried_again():
    refused = State(WORKER, refused=frozenset({(3,)}))
    assert [decide(refused, select(gpu)) for gpu in (3, 2)] == [Stay(), Move((2,), "selected")]


@pytest.mark.parametrize(
    ("now", "event", "by_default", "with_warn"),
    [
        pytest.param(State(RANK_3), START, Fail.EXIT, Fail.RUN_UNBOUND, id="a wrapped rank"),
        pytest.param(State(LONE), START, Fail.EXIT, Fail.RUN_UNBOUND, id="a wrapped lone process"),
        pytest.param(State(RANK_3), Event(Asker.HOOK, Kind.START), Fail.EXIT, Fail.RUN_UNBOUND, id="a found rank"),
        pytest.param(State(LONE), Event(Asker.HOOK, Kind.START), Stay(), Stay(), id="a rank's child"),
        pytest.param(State(WORKER), select(3), Fail.EXIT, Fail.RUN_UNBOUND, id="a first binding"),
        pytest.param(State(WORKER), use(0, 3), Fail.WARN, Fail.WARN, id="several GPUs"),
        pytest.param(State(WORKER, Evidence(used=frozenset({0}))), use(3), Fail.WARN, Fail.WARN, id="a second GPU"),
        pytest.param(State(WORKER, placed=INHERITED), select(0), Fail.WARN, Fail.WARN, id="a move"),
        pytest.param(State(WORKER), state(3), Fail.RAISE, Fail.RUN_UNBOUND, id="bind()"),
        pytest.param(State(RANK_3), Event(Asker.FOLLOW, Kind.START), Fail.RAISE, Fail.RUN_UNBOUND, id="follow()"),
    ],
)
def test_what_a_failure_leads_to(now, event, by_default, with_warn):
    failed = replace(event, has_failed=True)
    tolerant = replace(now, role=replace(now.role, stops_on_error=False))
    assert (decide(now, failed), decide(tolerant, failed)) == (by_default, with_warn)
