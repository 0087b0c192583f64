"""Gathers the log lines of one job into the latest state of each of its ranks.

A rank can log many lines: one for each attempt of the job, and one whenever it is moved or its GPU is confirmed.
Only its last line counts. Two kinds of process log them:

- A numbered rank got its rank number from a launcher. Its lines are matched by that number.
- A process that no launcher numbered, such as a worker of `mp.spawn`, logs its `pid`, and is matched by that.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from nemo_numa._logs.rank_lines import ConfirmedLine, DamagedLine, ProblemLine, RankLine, Record, Who, records_in
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError, counted

MOST_RANKS = 1 << 17
_MOST_SIBLINGS = 255  # Processes that share one rank number.
_MOST_WARNING_CODES = 100  # Ranks write far fewer kinds, so only a garbled log reaches this.
# The order in which one process learns of its GPU. Within one attempt it never goes back a step.
_EVIDENCE_STEPS = {"environment": 0, "selected": 1, "used": 2}
# A process that warns with one of these codes works on GPUs of several nodes.
_SPANNING_CODES = ("gpus-span-nodes", "several-gpus")


class JobRanks:
    def __init__(self) -> None:
        # Processes that a script spawns itself can share a rank number, so each number has a list of lines.
        self._numbered: dict[object, list[RankLine]] = {}
        self._numbered_count = 0
        self._processes: dict[object, RankLine] = {}  # By host and pid.
        self._guessing_processes: dict[object, object] = {}  # A `confirmed:` line has no pid, so these go by their GPU.
        self._errors: dict[object, ProblemLine] = {}
        self._hosts_with_ranks: set[str | None] = set()
        self._placed_again: set[object] = set()  # Ranks for which a further line may be a move or a new attempt.
        self._with_two_binders: set[object] = set()  # Ranks whose CPUs something else may change.
        self._reruns: Counter[object] = Counter()  # By rank and restart count: the lines that began a new attempt.
        self.followed_hosts: dict[str, None] = {}  # The hosts with a `status=following` line, in order.
        self.warnings: dict[str, ProblemLine] = {}  # The first warning with each code.
        self.warning_counts: Counter[str] = Counter()
        self.recovered_errors = 0
        self.moved: set[int] = set()  # Ranks that changed host with no rise in their restart count.
        self.damaged = 0
        self.first_damaged = ""

    def __len__(self) -> int:
        """The number of lines that are held, which `MOST_RANKS` limits."""
        return max(self._numbered_count + len(self._processes) + len(self._errors), len(self.followed_hosts))

    def read(self, line: str) -> None:
        """Take in one line of a log."""
        for record in records_in(line):
            self.add(record)

    def add(self, record: Record) -> None:
        if isinstance(record, DamagedLine):
            self.damaged += 1
            self.first_damaged = self.first_damaged or record.text
        elif isinstance(record, RankLine):
            self._add_line(record)
        elif isinstance(record, ConfirmedLine):
            self._confirm(record)
        elif record.level == "error":
            self._hosts_with_ranks.add(record.who.host)
            self._errors[rank_key(record.who) if record.who.host else (record.who, record.message)] = record
        else:
            self._add_warning(record, times=1)
        check_rank_count(len(self))

    def extend(self, later: JobRanks) -> None:
        """Take in what was gathered from another log of the same job."""
        for record in later.lines + later.errors:
            self.add(record)
        for code, warning in later.warnings.items():
            self._add_warning(warning, later.warning_counts[code])
        self.followed_hosts |= later.followed_hosts
        self._hosts_with_ranks |= later._hosts_with_ranks
        self._placed_again |= later._placed_again
        self._reruns.update(later._reruns)
        self.recovered_errors += later.recovered_errors
        self.moved |= later.moved
        self.damaged += later.damaged
        self.first_damaged = self.first_damaged or later.first_damaged

    @property
    def lines(self) -> list[RankLine]:
        """The last line of every process, whether or not it is one of the job's `ranks`."""
        return [*(line for lines in self._numbered.values() for line in lines), *self._processes.values()]

    @property
    def errors(self) -> list[ProblemLine]:
        """The errors of ranks that have not bound since."""
        return list(self._errors.values())

    @property
    def ranks(self) -> list[RankLine]:
        """The last line of each rank, without the ranks whose latest attempt failed."""
        numbered = [line for key, lines in self._numbered.items() if key not in self._errors for line in lines]
        return numbered + _ranks_among(list(self._processes.values()), numbered, self.errors)

    @property
    def idle_hosts(self) -> list[str]:
        """The hosts where a process was followed, and no rank logged a binding or an error."""
        return [host for host in self.followed_hosts if host not in self._hosts_with_ranks]

    def left_behind(self, ranks: list[RankLine]) -> list[Who]:
        """Those of `ranks` whose last line is from an earlier attempt than the last line of other ranks.

        torchrun counts its restarts. A job that is simply started again doesn't, but its ranks log once more: if
        ranks 0-7 have logged two starts and ranks 8-15 only one, then ranks 8-15 were left behind.
        """
        latest = max((line.restart for line in ranks), default=0)
        reruns = [self._reruns[rank_key(line.who), latest] for line in ranks]
        most = max(reruns, default=0)
        behind = []
        for line, count in zip(ranks, reruns, strict=True):
            count_is_reliable = line.pid is None and rank_key(line.who) not in self._placed_again
            if line.restart < latest or (count_is_reliable and count < most):
                behind.append(line.who)
        return behind

    def _add_warning(self, warning: ProblemLine, times: int) -> None:
        if warning.code in _SPANNING_CODES:  # The process was found, and has no one node to be bound to.
            self._hosts_with_ranks.add(warning.who.host)
        if warning.code == "two-binders" and len(self._with_two_binders) < MOST_RANKS:
            self._with_two_binders.add(rank_key(warning.who))
        if warning.code in self.warnings or len(self.warnings) < _MOST_WARNING_CODES:
            self.warnings.setdefault(warning.code, warning)
            self.warning_counts[warning.code] += times

    def _add_line(self, line: RankLine) -> None:
        if line.status == "following":
            self.followed_hosts[line.who.host or "unknown"] = None
            return
        self._hosts_with_ranks.add(line.who.host)
        if line.pid is None:
            self._add_numbered(line)
        else:
            self._add_process(line)

    def _confirm(self, confirmed: ConfirmedLine) -> None:
        place = (confirmed.who, confirmed.gpu_pci)
        lines = self._numbered.get(rank_key(confirmed.who), [])
        for index, line in enumerate(lines):
            if (line.who, line.gpu_pci) == place:
                lines[index] = _as_confirmed(line, confirmed)
        if (key := self._guessing_processes.pop(place, None)) in self._processes:
            self._processes[key] = _as_confirmed(self._processes[key], confirmed)

    def _add_process(self, line: RankLine) -> None:
        who = line.who
        key = who.host, who.node, line.pid
        if key in self._processes and self._processes[key].restart > line.restart:
            return
        self._processes.pop(key, None)  # This keeps the processes in the order of their last lines.
        self._processes[key] = line
        if line.gpu_from == "environment":
            self._guessing_processes[who, line.gpu_pci] = key
        # An error line has no pid, and workers without a launcher all fail as local rank 0. So one worker's binding
        # clears an error only if the worker has a number of its own, or belongs to a later attempt.
        error = self._errors.get(rank_key(who))
        has_own_number = who.rank or (line.world and who.local_rank) or line.world == 1
        if error and error.who == who and (has_own_number or line.restart):
            del self._errors[rank_key(who)]
            self.recovered_errors += 1

    def _add_numbered(self, line: RankLine) -> None:
        who, key = line.who, rank_key(line.who)
        earlier_lines = self._numbered.get(key, [])
        if earlier_lines and earlier_lines[0].restart > line.restart:  # The lines are not in order of time.
            return
        # An error line may lack the rank number, and Megatron-Bridge's always does.
        for failed in {key, (who.host, who.local_rank), (who.host, None)}:
            self.recovered_errors += self._errors.pop(failed, None) is not None
        siblings = []
        for earlier in earlier_lines:
            if earlier.restart != line.restart:
                continue
            if earlier.who.local_rank == who.local_rank:
                self._note_further_line(earlier, line)
            else:
                siblings.append(earlier)
        self._numbered[key] = [*siblings[-_MOST_SIBLINGS:], line]
        self._numbered_count += len(self._numbered[key]) - len(earlier_lines)

    def _note_further_line(self, earlier: RankLine, line: RankLine) -> None:
        """A rank has logged again with the same restart count. Either it learned more, or the job started again."""
        key = rank_key(line.who)
        if earlier.who.host == line.who.host:
            steps = _steps_of_evidence(earlier, line)
            if steps > 0:
                return
            has_other_gpus = (earlier.gpu_pci, earlier.gpus) != (line.gpu_pci, line.gpus)
            # A rank also logs again when it keeps a mask or a memory policy that its program has set.
            has_other_cpus = earlier.cpus != line.cpus and key in self._with_two_binders
            has_other_policy = earlier.cpus == line.cpus and earlier.memory != line.memory
            if steps == 0 and (has_other_gpus or has_other_cpus or has_other_policy):
                self._placed_again.add(key)
                return
        elif line.who.rank is not None:
            self.moved.add(line.who.rank)
        self._reruns[key, line.restart] += 1


def rank_key(who: Who) -> object:
    """What tells one rank of a job from the others."""
    return (who.host, who.local_rank) if who.rank is None else who.rank


def check_rank_count(count: int) -> None:
    if count > MOST_RANKS:
        cause = f"the logs hold more than the limit of {MOST_RANKS} ranks"
        raise InputError("too-many-ranks", cause, "give the logs of one job")


def _as_confirmed(line: RankLine, confirmed: ConfirmedLine) -> RankLine:
    return replace(line, gpu_from="used", memory=confirmed.memory or line.memory)


def _steps_of_evidence(earlier: RankLine, later: RankLine) -> int:
    """For example, 2 from `environment` to `used`, and -2 the other way. 0 where a line doesn't say."""
    if earlier.gpu_from in _EVIDENCE_STEPS and later.gpu_from in _EVIDENCE_STEPS:
        return _EVIDENCE_STEPS[later.gpu_from] - _EVIDENCE_STEPS[earlier.gpu_from]
    return 0


def _ranks_among(processes: list[RankLine], numbered: list[RankLine], errors: list[ProblemLine]) -> list[RankLine]:
    """The processes that are ranks of the job, rather than its wrappers, its tools or an earlier attempt's ranks."""
    latest = max((line.restart for line in processes), default=0)
    processes = [line for line in processes if line.restart == latest]

    # A wrapper script logs as a job of one rank, and then starts the real ranks on its host.
    hosts_with_ranks = {line.who.host for line in numbered + processes if not _is_job_of_one(line)}
    hosts_with_ranks |= {error.who.host for error in errors}
    processes = [line for line in processes if not (_is_job_of_one(line) and line.who.host in hosts_with_ranks)]

    # A process on the GPU of a numbered rank is a tool that ran before or beside that rank.
    taken_gpus = {(line.who.host, line.gpu_pci) for line in numbered if line.gpu_pci}
    processes = [line for line in processes if (line.who.host, line.gpu_pci) not in taken_gpus]

    # With 8 processes in a job of 4 ranks, the job ran twice, so the last process in each place counts.
    world = max((line.world or 0 for line in numbered + processes), default=0)
    if 0 < world < len(numbered) + len(processes):
        processes = list({(line.who, line.gpu_pci): line for line in processes}.values())

    if len(numbered) + len(processes) == 1:
        return processes
    # A process that doesn't know its rank says `rank=0`. If several say so, none of them is believed.
    claim_rank_0 = sum(line.who.rank == 0 for line in numbered + processes)
    ranks = []
    for line in processes:
        number_is_doubtful = _is_job_of_one(line) or (line.who.rank == 0 and claim_rank_0 > 1)
        ranks.append(_without_rank_number(line) if number_is_doubtful else line)
    return ranks


def _is_job_of_one(line: RankLine) -> bool:
    return line.pid is not None and line.who.rank == 0 and line.world in (1, None)


def _without_rank_number(line: RankLine) -> RankLine:
    return replace(line, who=replace(line.who, rank=None), world=None if line.world == 1 else line.world)


def binding_fault(job: JobRanks, wanted: bool) -> str | None:
    """How a run's log contradicts the binding that was `wanted`. The log need not show every rank."""
    ranks = job.ranks
    bound = sum(line.status != "unbound" for line in ranks)
    if not wanted:
        return f"shows {counted(bound, 'bound rank')}" if bound else None
    if not bound:
        return "shows no bound rank"
    if job.idle_hosts:
        return f"shows no bound rank on {some(job.idle_hosts)}"
    failed = len(ranks) - bound + len(job.errors)
    return f"shows {counted(failed, 'rank')} that did not bind" if failed else None
