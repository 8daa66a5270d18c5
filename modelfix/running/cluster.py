"""Run a batch on a Dask cluster whose workers see the same files under the same paths."""

import logging
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec

from modelfix.core.findings import UsageError, counted
from modelfix.core.interface import Progress
from modelfix.core.processes import Workers
from modelfix.core.results import ModelReport
from modelfix.running.jobs import Job, perform_apart

CONNECTION_SECONDS = 10

# On a Dask worker: the processes that it keeps for each batch.
_WORKERS: dict[str, Workers] = {}


@contextmanager
def on_cluster(address: str, progress: Progress) -> Iterator[Callable[[Job], Future[ModelReport]]]:
    """Yield a function that submits a job to the cluster at `address`.

    Dask hands the models of a worker that is lost to the others.
    """
    if not find_spec("distributed"):
        raise UsageError("--scheduler needs Dask: install modelfix with its extra `dask`")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"--scheduler {address} cannot be reached: {error}") from None
    batch = uuid.uuid4().hex
    with client:
        progress(f"waiting for the cluster, which has {counted(len(client.nthreads()), 'worker')}")
        executor = client.get_executor(pure=False)
        try:
            yield lambda job: executor.submit(_perform, job, batch)
        finally:
            with suppress(OSError):
                executor.shutdown(wait=False)
                client.run(_close, batch, on_error="ignore")


def _perform(job: Job, batch: str) -> ModelReport:
    return perform_apart(job, lambda step: None, _WORKERS.setdefault(batch, Workers()))


def _close(batch: str) -> None:
    """End a batch's processes on this Dask worker."""
    # The closed pool stays listed, so that a job that is still on its way starts no new process.
    _WORKERS.setdefault(batch, Workers()).close()
