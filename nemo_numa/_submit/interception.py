"""Running a submit script so that each task which it adds to an experiment is wrapped."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from nemo_numa._rank.errors import NumaError, counted, one_line
from nemo_numa._rank.follow.watch import ImportWatch
from nemo_numa._rank.public import Options
from nemo_numa._rank.variables import FLAG
from nemo_numa._submit import nemo_run_internals
from nemo_numa._submit.checks import ray_refusal
from nemo_numa._submit.wrap import DEFAULT_DELIVERY, binding_flag, wrap_job


class Interception:
    def __init__(self, options: Options, delivery: str | None) -> None:
        self._options = options
        self._delivery = delivery or DEFAULT_DELIVERY
        self._wrapped = 0
        self._switched_off = 0
        self._refusal: NumaError | None = None

    def run(self, program: Callable[[], None]) -> None:
        """Run the submit script, and then exit with an error if a task was refused or none was added."""
        # The script must be the first to import NeMo-Run, which reads variables such as NEMORUN_HOME as it loads.
        _call_after_import("nemo_run.run.experiment", lambda module: self._intercept_experiment(module.Experiment))
        _call_after_import("nemo_run.run.ray.job", lambda module: self._intercept_ray(module.RayJob))
        _call_after_import("nemo_run.run.ray.cluster", lambda module: self._intercept_ray(module.RayCluster))
        try:
            program()
        except NumaError as error:
            self._refusal = error
        except SystemExit as ending:
            if ending.code and not self._refusal:
                raise
        finally:
            _say(self._summary())

        failure = self._refusal or (None if self._wrapped or self._switched_off else _no_tasks())
        if failure:
            _say(f"error: {failure} (code={failure.code})")
            sys.exit(failure.exit_code)

    def _intercept_experiment(self, experiment_class: Any) -> None:
        real_add, real_dryrun, real_run = experiment_class.add, experiment_class.dryrun, experiment_class.run

        @functools.wraps(real_add)
        def add(experiment: Any, *arguments: Any, **keywords: Any) -> Any:
            job_id = real_add(experiment, *arguments, **keywords)
            *earlier_jobs, job = experiment.jobs
            try:
                self._wrap(job)
            except NumaError as error:
                self._refusal, experiment.jobs = error, earlier_jobs  # A script that goes on can't run the job unbound.
                raise
            return job_id

        experiment_class.add = add
        # Some refusals come only as NeMo-Run packages the jobs.
        experiment_class.dryrun = self._noting_refusals()(real_dryrun)
        experiment_class.run = self._noting_refusals()(real_run)

    def _wrap(self, job: Any) -> None:
        members = nemo_run_internals.members_of(job)
        wanted = sum(bool(binding_flag(task, executor, enabled=True)) for task, executor in members)
        wrap_job(job, self._options, self._delivery)
        self._wrapped += wanted
        self._switched_off += len(members) - wanted
        if wanted:  # Said at once, since the script may go on to follow the job's log for days.
            _say(f"wrapping {one_line(job.id)}")

    def _intercept_ray(self, ray_class: Any) -> None:
        """A RayJob or RayCluster is submitted without an experiment."""
        real_start = ray_class.start

        @self._noting_refusals()
        @functools.wraps(real_start)
        def start(ray: Any, *arguments: Any, **keywords: Any) -> Any:
            if binding_flag(None, ray.executor, enabled=True):
                raise ray_refusal(f"the script starts a {ray_class.__name__}")
            self._switched_off += 1
            return real_start(ray, *arguments, **keywords)

        ray_class.start = start

    @contextlib.contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        """Remember a refusal, which the script may catch. NeMo-Run's own command line does."""
        try:
            yield
        except NumaError as error:
            self._refusal = error
            raise

    def _summary(self) -> str:
        summary = f"wrapped {counted(self._wrapped, 'task')}"
        if self._switched_off:
            summary += f", and left {self._switched_off} unwrapped because {FLAG} is off"
        return summary


def _call_after_import(name: str, callback: Callable[[Any], None]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, ImportWatch({name}, lambda _name: callback(sys.modules[name])))


def _no_tasks() -> NumaError:
    cause = "the command added no task to a NeMo-Run experiment in its own process"
    remedy = (
        "give it an executor, and no flag that stops it before it submits. If it starts another program that submits, "
        "put `nemo-numa submit --` before that one. If it trains by itself, use `nemo-numa run`"
    )
    return NumaError("no-tasks", cause, remedy)


def _say(line: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # The script may have closed its standard error.
        print(f"nemo-numa: {line}", file=sys.stderr, flush=True)
