"""The answer of `nemo-numa report`: one `JobReport` for each job in the user's logs."""

from collections.abc import Iterable, Sequence
from typing import Any

from nemo_numa._commands.report.job_report import JobReport
from nemo_numa._commands.report.jobs import sort_into_jobs
from nemo_numa._commands.report.log_files import read_logs
from nemo_numa._notices import notices_json
from nemo_numa._rank.errors import Notice

# What a job lacks may be in a log that was taken for another job's.
_MAY_BE_IN_OTHER_LOGS = ("missing-ranks", "never-bound", "host-never-bound", "no-rank-lines")


class Report:
    def __init__(self, paths: Sequence[str], world: int | None = None, *, one_job: bool = False) -> None:
        logs, self._file_warnings = read_logs(paths)
        if one_job or len(logs) == 1:
            self.jobs = [JobReport(logs, world)]
        else:  # From the oldest to the newest.
            self.jobs = [JobReport(job.logs, world, job.unexplained) for job in sort_into_jobs(logs, world)]
        self.failed_jobs = [job for job in self.jobs if job.findings]

    @property
    def warnings_of_all(self) -> list[Notice]:
        """The warnings that are about no one job."""
        lacking = any(finding.code in _MAY_BE_IN_OTHER_LOGS for job in self.jobs for finding in job.findings)
        if len(self.jobs) == 1 or not lacking:
            return self._file_warnings
        cause = f"the logs were taken for {len(self.jobs)} jobs, and each job was judged by itself"
        remedy = "name only the logs of the job that you mean; if all these logs are from one job, pass --one-job"
        return [*self._file_warnings, Notice("several-jobs", cause, remedy)]

    def as_json(self) -> dict[str, Any]:
        """The keys that count ranks describe one job. That is a job with a finding if there is one, else the newest."""
        described = (self.failed_jobs or self.jobs)[-1]
        findings = [finding for job in self.jobs for finding in self._with_job_name(job, job.findings)]
        warnings = [warning for job in self.jobs for warning in self._with_job_name(job, job.warnings)]
        return {
            **described.as_json(),
            "findings": notices_json(findings),
            "warnings": notices_json(warnings + self.warnings_of_all),
            "jobs": [{"logs": job.log_names, **job.as_json()} for job in self.jobs],
        }

    def _with_job_name(self, job: JobReport, notices: Iterable[Notice]) -> list[Notice]:
        prefix = f"{job.name}: " if len(self.jobs) > 1 else ""
        return [Notice(notice.code, prefix + notice.cause, notice.remedy) for notice in notices]
