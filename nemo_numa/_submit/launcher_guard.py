"""Refusing a task whose ranks the binding would not reach."""

from collections.abc import Mapping
from typing import Any

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.launchers import launcher_in, wrapped_launcher_problem
from nemo_numa._rank.variables import SITE_VARIABLE
from nemo_numa._submit import executors
from nemo_numa._submit.original import Original
from nemo_numa._submit.visible_commands import commands_of, shell_commands


def refuse_launcher(script: Any, environment: Mapping[str, str]) -> None:
    """Refuse a task that starts srun or mpirun, whose ranks on other hosts may not inherit our hook.

    A local launcher such as torchrun is refused only with follow=off. Its ranks would all inherit one GPU's node.
    """
    if script.metadata.get("use_with_ray_cluster"):
        raise ray_refusal("the task is the driver of a Ray cluster")

    exported: dict[str, str] = {}
    for command in commands_of(Original(**script.original)):
        if not command.words:
            exported.update(command.variables)
        elif found := launcher_in(command.words):
            launcher, name = found
            at_the_launcher = {**environment, **exported, **command.variables}
            if launcher.remote or _follow_is_off(script, environment) or _follow_is_off(script, at_the_launcher):
                raise InputError(*wrapped_launcher_problem(launcher, name))


def refuse_ray_template(executor: Any) -> None:
    for command in shell_commands(executors.launcher_template(executor)):
        if (found := launcher_in(command.words)) and found[0].name == "ray":
            raise ray_refusal("the executor's launcher starts a Ray cluster")


def ray_refusal(situation: str) -> InputError:
    """Ray starts its workers itself, outside any task. They do inherit the executor's variables."""
    remedy = (
        f"install nemo_numa in the image, add {SITE_VARIABLE}=1 to the executor's env_vars, and submit the job "
        "unwrapped. Each worker then binds when it uses its GPU"
    )
    return InputError("launcher-wrapped", f"{situation}, and no wrapper would reach Ray's workers", remedy)


def _follow_is_off(script: Any, environment: Mapping[str, str]) -> bool:
    return options.says(options.merge(script.arguments, environment, script.submitted), "follow", "off")
