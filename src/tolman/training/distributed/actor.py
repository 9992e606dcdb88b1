"""A worker, as Ray holds it. It loads no JAX and none of the user's code until it is ready to."""

import os
import pickle
from typing import Any

import tolman
from tolman.errors import ClusterError
from tolman.training.distributed.cluster import Surroundings


def settle_in(version: str, surroundings: Surroundings | None) -> None:
    """The first act of any process that Ray runs for Tolman."""
    if version != tolman.__version__:
        raise ClusterError(
            f"A node of the cluster has Tolman {tolman.__version__}, but this is {version}. "
            "Install the same version everywhere."
        )
    if surroundings is not None:
        surroundings.enter()
    os.environ["PJRT_NPROC"] = "1"  # Ray has set one CPU aside for it
    os.environ["JAX_PLATFORMS"] = "cpu"  # each process would reserve most of a GPU


class TolmanWorker:
    def arrive(self, version: str, surroundings: Surroundings | None, cache: bool) -> None:
        settle_in(version, surroundings)
        tolman.tune_process(cache=cache)

    def begin(self, job: bytes) -> None:
        from tolman.training.distributed.worker import Worker

        try:
            unpickled = pickle.loads(job)
        except ImportError as error:
            raise ClusterError(f"A worker cannot import what the run needs: {error}.") from None
        self._worker = Worker(unpickled)

    def work(self, order: Any) -> Any:
        return self._worker.work(order)

    def evaluate(self, *arguments: Any) -> Any:
        return self._worker.evaluate(*arguments)

    def close(self) -> None:
        self._worker.close()
