"""Jobs on a Slurm cluster, through submitit. The nodes need the same files, and no network."""

import contextlib
import io
import shutil
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import submitit

from uid_fairseq.errors import UserError
from uid_fairseq.files import whole_file
from uid_fairseq.studies.job import Job

JOB_ID = "slurm-job"  # in a run's folder, so that a sweep that was killed finds its jobs again
POLL_SECONDS = 10
FILE_DELAY = 60  # seconds for which a shared file system may hide what a node wrote
REQUEUES = 100


@dataclass(frozen=True)
class Cluster:
    partition: str | None
    account: str | None
    minutes: int
    gpus: int
    memory: str | None
    options: Mapping[str, str | bool] = field(default_factory=dict)  # further ones for sbatch


class Requeued(submitit.helpers.Checkpointable):
    """At the time limit, or when pre-empted, submitit queues this again. The job resumes by itself."""

    def __call__(self, job: Job) -> None:
        job()


class SlurmRunner:
    def __init__(self, jobs: int, cluster: Cluster) -> None:
        self.width, self._cluster = jobs, cluster
        self._queued: dict[str, Job] = {}
        self._last_seen: dict[str, float] = {}

    def start(self, job: Job) -> None:
        record = job.folder / JOB_ID
        number = record.read_text() if record.exists() else None
        queue = _queue() if number else None
        if number is None or (queue is not None and number not in queue):
            number = self._submit(job)
            with whole_file(record) as scratch:
                scratch.write_text(number)
        self._queued[number], self._last_seen[number] = job, time.monotonic()

    def wait(self) -> list[tuple[Job, str]]:
        time.sleep(POLL_SECONDS)
        queue, ended = _queue(), []
        for number, job in list(self._queued.items()):
            if queue is None or number in queue:
                self._last_seen[number] = time.monotonic()
            elif job.has_ended() or time.monotonic() - self._last_seen[number] > FILE_DELAY:
                del self._queued[number]
                (job.folder / JOB_ID).unlink(missing_ok=True)
                ended.append((job, f"Slurm job {number} was cancelled or killed; see its slurm folder"))
        return ended

    def stop(self) -> None:
        if self._queued:
            subprocess.run(["scancel", *self._queued], check=False)
        for job in self._queued.values():
            (job.folder / JOB_ID).unlink(missing_ok=True)

    def _submit(self, job: Job) -> str:
        if not shutil.which("sbatch"):
            raise UserError("--slurm needs sbatch, which is not on this machine's PATH")
        cluster = self._cluster
        parameters: dict[str, Any] = {
            "job_name": "uid-lm-sweep",
            "partition": cluster.partition,
            "account": cluster.account,
            "time": cluster.minutes,
            "mem": cluster.memory,
            "gres": f"gpu:{cluster.gpus}" if cluster.gpus else None,
            "setup": None if cluster.gpus else ["export CUDA_VISIBLE_DEVICES="],
            "cpus_per_task": job.threads,
            "signal_delay_s": min(90, cluster.minutes * 15),
            "additional_parameters": {"requeue": True, **cluster.options},
        }
        executor = submitit.SlurmExecutor(job.folder / "slurm", max_num_timeout=REQUEUES)
        executor.update_parameters(**{name: value for name, value in parameters.items() if value is not None})
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # it prints what it then raises
                return executor.submit(Requeued(), job).job_id
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the job: {' '.join(str(error).split())}") from None


def _queue() -> set[str] | None:
    """None while the controller does not answer. submitit asks sacct, which not every cluster has."""
    found = subprocess.run(
        ["squeue", "--me", "--all", "--noheader", "--format=%i"], capture_output=True, text=True
    )
    return None if found.returncode else set(found.stdout.split())
