"""Runs a session from its first line to its last save."""

import json
import logging
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tolman.agent.agent import load
from tolman.agent.own_code import with_own_code
from tolman.errors import SettingError, TolmanError
from tolman.signals import Signals
from tolman.storage.files import explaining
from tolman.storage.run_folder import RunFolder
from tolman.storage.save_schedule import SaveSchedule
from tolman.tools.serve.session import Session
from tolman.tools.serve.streams import lines_of


def serve(
    requests: BinaryIO,
    replies: BinaryIO,
    folder: Path | None,
    best: bool = False,
    parts: Mapping[str, Any] = {},
) -> int:
    """Answers until the client or a signal ends it, saves, and gives the exit status.

    A run is only read. `parts` name the user's own code.
    """
    signals, turn, parts = Signals(), threading.Lock(), with_own_code(parts)
    with ExitStack() as stack:
        if folder is not None and RunFolder.around(folder).is_run():
            session = Session(None, load(folder, best=best, replay=False, **parts), parts)
        elif best:
            raise SettingError("--best needs a run's folder.")
        else:
            session = Session(folder and stack.enter_context(_claimed(folder)), None, parts)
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
