"""A trial as a Ray task."""

import shutil
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from tolman.cluster.connection import ProcessContext, enter_process
from tolman.tools.sweep import trial as one
from tolman.tools.sweep.plan import Trial


def run_on_node(
    trial: Trial, version: str, context: ProcessContext | None
) -> tuple[str | None, bytes | None]:
    """The cause of a failure, and the run's folder as a zip file unless it was written in place."""
    enter_process(version, context)
    never = threading.Event()  # Ray cancels a task by raising KeyboardInterrupt in it
    if context is not None:
        return one.run(trial, never), None
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        failure = one.run(replace(trial, folder=folder), never)
        return failure, Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()
