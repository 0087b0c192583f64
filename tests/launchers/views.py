"""Comparing what a program sees with and without the binding."""

# The variables that a wrapped job may gain, besides an entry at the start of PYTHONPATH.
OUR_VARIABLES = ("NEMO_NUMA_BOUND", "NEMO_NUMA_HANDOFF", "NEMO_NUMA_PLACEMENT", "TLLM_NUMA_AWARE_WORKER_AFFINITY")


def without_hook(environment):
    """The environment without all that we add to it."""
    environment = {name: value for name, value in environment.items() if name not in OUR_VARIABLES}
    hook, colon, rest = environment.get("PYTHONPATH", "").partition(":")
    if hook.endswith(("/follow/hook", "/follow/hook/.")):
        del environment["PYTHONPATH"]
        if colon:
            environment["PYTHONPATH"] = rest
    return environment


def assert_same_views(plain, bound, unsteady=()):
    """`unsteady` names the variables and the parts of a view that differ between any two runs."""
    assert bound.views.keys() == plain.views.keys(), bound.log
    for name, view in bound.views.items():
        environment = without_hook(view["environment"])
        before, after = {**plain.views[name], **plain.views[name]["environment"]}, {**view, **environment}
        parts = {*before, *after} - {"environment", *unsteady}
        changed = {part: (before.get(part), after.get(part)) for part in parts if before.get(part) != after.get(part)}
        assert not changed, f"{name} sees {changed}"
