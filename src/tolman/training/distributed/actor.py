"""A worker, as Ray holds it. It loads no JAX and none of the user's code until it is ready to."""

import pickle
from typing import Any

import tolman
from tolman.cluster.connection import ProcessContext, enter_process
from tolman.errors import ClusterError


class TolmanWorker:
    def arrive(self, version: str, context: ProcessContext | None, cache: bool) -> None:
        enter_process(version, context)
        tolman.tune_process(cache=cache)

    def begin(self, spec: bytes) -> None:
        from tolman.training.distributed.worker import Worker

        try:
            unpickled = pickle.loads(spec)
        except ImportError as error:
            raise ClusterError(f"A worker cannot import what the run needs: {error}.") from None
        self._worker = Worker(unpickled)

    def work(self, request: Any) -> Any:
        return self._worker.work(request)

    def evaluate(self, *arguments: Any) -> Any:
        return self._worker.evaluate(*arguments)

    def close(self) -> None:
        self._worker.close()
