"""Runs a session from its first line to its last save."""

import json
import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tolman.errors import TolmanError
from tolman.signals import Signals
from tolman.storage.files import explaining
from tolman.storage.run_folder import RunFolder
from tolman.storage.save_schedule import SaveSchedule
from tolman.tools.serve.session import Session
from tolman.tools.serve.streams import lines_of


def serve(requests: BinaryIO, replies: BinaryIO, folder: Path | None) -> int:
    """Answers until the client or a signal ends it, saves, and gives the exit status."""
    signals, turn = Signals(), threading.Lock()
    with ExitStack() as stack:
        session = Session(None if folder is None else stack.enter_context(_claimed(folder)))
        stack.enter_context(signals.deferred())
        stack.callback(session.keep)
        stack.enter_context(_keeping(session, turn))
        with suppress(KeyboardInterrupt, OSError):  # a signal, or a client that has gone
            lines = lines_of(requests)
            while not session.has_quit:
                with signals.at_once():
                    if (line := next(lines, None)) is None:
                        break
                with turn:
                    reply = json.dumps(session.answer(line), separators=(",", ":"))
                with signals.at_once(even_if_earlier=False):
                    replies.write(f"{reply}\n".encode())
                    replies.flush()
    return signals.received and 128 + signals.received


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """Finds out now whatever would stop the last save."""
    home = RunFolder(folder)
    offer = f"To use it, serve {home.previous} instead."
    with explaining("write to", home.path), home.offering_previous(home.path, offer):
        home.check_holds_no_run()
        home.path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home.path).close()
    with home.locked():
        yield home.path


@contextmanager
def _keeping(session: Session, turn: threading.Lock) -> Iterator[None]:
    """Saves between requests, from a thread, so that it happens when the client is silent too."""
    over, pace = threading.Event(), SaveSchedule()

    def keep() -> None:
        while not over.wait(pace.wait):
            try:
                with turn:
                    pace.measure(session.keep)
            except TolmanError as error:
                logging.getLogger(__name__).warning("The agent was not saved. %s", error)

    thread = threading.Thread(target=keep)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
