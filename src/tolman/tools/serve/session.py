"""Answers each request, and decides which agent is served and where it is kept."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tolman.agent import checkpoints
from tolman.agent.agent import Agent, load
from tolman.errors import DivergenceError, StorageError, TolmanError
from tolman.paths import user_path
from tolman.presets import check_names
from tolman.settings.values import validate
from tolman.storage.checkpoint import MANIFEST
from tolman.storage.run_folder import RunFolder
from tolman.tools.serve import messages
from tolman.tools.serve.declarations import declared_spaces
from tolman.tools.serve.messages import (
    Act,
    Declare,
    Observe,
    Predict,
    Probabilities,
    RequestError,
    Storage,
    Values,
)
from tolman.tools.serve.served import Served

Reply = dict[str, Any]
_LONGEST_MESSAGE = 1000


class Session:
    def __init__(
        self, home: Path | None = None, run: Agent | None = None, parts: Mapping[str, Any] = {}
    ) -> None:
        """`home` is where the agent is kept, unless it is a `run`'s. `parts` are users' code."""
        self._home, self._parts = home, parts
        self._served = None if run is None else Served(run)
        self._awaits_declaration = run is not None
        self._is_kept = True
        self._has_gone_back = False  # to the home's previous checkpoint, which must then stay
        self.has_quit = False

    @property
    def served(self) -> Served:
        if self._served is None:
            raise RequestError("There is no agent yet: send 'declare' or 'load' first.", "order")
        return self._served

    def answer(self, line: bytes) -> Reply:
        try:
            return {"ok": True} | self._perform(*messages.read_request(line))
        except Exception as error:  # whatever happens, the client gets a reply and keeps its agent
            kind = _kind_of(error)
            if kind == "internal":
                logging.getLogger(__name__).exception("A request failed.")
            message = str(error) if isinstance(error, TolmanError | OSError) else repr(error)
            return {"ok": False, "error": kind, "message": message[:_LONGEST_MESSAGE]}

    def keep(self) -> int:
        """Saves the agent to its home, if it has one and has changed. Gives the bytes written."""
        if self._home is None or self._is_kept:
            return 0
        home = RunFolder(self._home)
        home.check_holds_no_run()
        previous = None if self._has_gone_back else home.previous
        size = checkpoints.save(
            self.served.agent._collectors, home.path, replay=True, previous=previous
        )
        self._is_kept, self._has_gone_back = True, False
        return size

    def _perform(self, op: str, request: messages.Fields) -> Reply:
        reply: Reply = {}
        match op, request:
            case _, Act() as act:
                reply = {"action": self.served.act(act)}
            case _, Observe() as observe:
                self.served.observe(observe)
            case _, Declare() as declare:
                reply = self._declare(declare)
            case "load", Storage() as storage:
                reply = self._load(storage)
            case "save", Storage() as storage:
                self.served.agent.save(self._folder(storage), replay=storage.replay)
            case "reset", _:
                self.served.reset()
            case "freeze" | "unfreeze", _:
                self.served.set_learning(op == "unfreeze")
            case _, Values() as values:
                return {"values": self.served.values(values)}
            case _, Probabilities() as probabilities:
                return {"probabilities": self.served.probabilities(probabilities)}
            case _, Predict() as predict:
                return self.served.predict(predict)
            case "status", _:
                return self._status()
            case "quit", _:
                self.keep()
                self.has_quit = True
                return {}
        self._is_kept = False
        return reply

    def _declare(self, request: Declare) -> Reply:
        if self._awaits_declaration:  # a run's agent is there already, and stays frozen
            _check_same(_declared(request, self.served.agent), self.served.agent, "the run", "")
            self._awaits_declaration = False
            return self._status() | {"resumed": True}
        if self._served is not None:
            raise RequestError("There is an agent already. Start a server for each.", "order")
        spaces, settings = declared_spaces(request), request.settings or {}
        schema = getattr(self._parts.get("algorithm"), "Settings", None)
        check_names(
            settings, schema
        )  # or `steps` or `members` among them would pass for an argument
        if (earlier := self._earlier()) is None:
            arguments: Any = {
                "preset": request.preset,
                "steps": request.steps,
                "seed": request.seed or 0,
                "members": request.members,
            }
            self._served = Served(
                Agent(spaces[0], spaces[1], **arguments, **{**settings, **self._parts})
            )
        else:
            served = Served(load(earlier, **self._parts))
            remedy = "Declare it as it was, send 'load', or serve another folder."
            _check_same(_declared(request, served.agent), served.agent, earlier, remedy)
            # A new client starts a new episode, and expects to train.
            served.set_learning(True)
            served.reset()
            self._served = served
        return self._status() | {"resumed": earlier is not None}

    def _load(self, request: Storage) -> Reply:
        folder = self._folder(request)
        home = None if self._home is None else RunFolder(self._home.resolve())
        is_home = home is not None and folder.resolve() == home.path
        is_previous = home is not None and folder.resolve() == home.previous
        if self._served is None and self._earlier() and not (is_home or is_previous):
            raise RequestError(
                f"{self._home} holds an agent, which the one from {folder} would overwrite. Go on "
                "from it by 'load' without a path, or serve another folder.",
                "conflict",
            )
        if is_home and not request.replay:
            raise RequestError(
                f"The next save to {folder} would lose its replay buffer. Load it with that, or "
                "start `tolman serve` without a folder.",
                "conflict",
            )
        served = Served(load(folder, replay=request.replay, **self._parts))
        if self._served is not None:
            _check_same(_spaces(self._served.agent), served.agent, folder, "Start another server.")
        self._served, self._has_gone_back = served, is_previous
        return self._status()

    def _status(self) -> Reply:
        agent = self.served.agent
        names = ("preset", "steps", "learning", "epsilon", *["members"] * bool(agent.members))
        return {"protocol": messages.VERSION} | {name: getattr(agent, name) for name in names}

    def _earlier(self) -> Path | None:
        """The home, if it holds an agent."""
        places = () if self._home is None else (self._home, RunFolder(self._home).previous)
        return self._home if any((place / MANIFEST).exists() for place in places) else None

    def _folder(self, request: Storage) -> Path:
        if request.path is not None:
            return user_path(request.path)
        if self._home is None:
            raise RequestError(
                "The request needs a 'path', as there is no folder that keeps the agent."
            )
        return self._home


def _spaces(agent: Agent) -> dict[str, Any]:
    return {"observation_space": agent.observation_space, "action_space": agent.action_space}


def _declared(request: Declare, saved: Agent) -> dict[str, Any]:
    """Only what the client has stated, since a later Tolman may have tuned the preset."""
    stated = dict(zip(_spaces(saved), declared_spaces(request), strict=True))
    stated |= request.model_dump(include={"preset", "steps", "seed", "members"}, exclude_none=True)
    if request.settings and request.preset in (None, saved.preset):
        schema = type(saved.settings)
        check_names(request.settings, schema)
        settings = validate(schema, dict(saved.settings) | request.settings)
        stated |= {name: getattr(settings, name) for name in request.settings}
    return stated


def _check_same(wanted: dict[str, Any], agent: Agent, folder: Path | str, remedy: str) -> None:
    arguments = {"preset": agent.preset, "steps": agent._spec.budget, "seed": agent._spec.seed}
    found = _spaces(agent) | arguments | {"members": agent.members} | dict(agent.settings)
    for name, value in wanted.items():
        if found[name] != value:
            raise RequestError(
                f"The agent in {folder} has {name} {found[name]}, not {value}. {remedy}".rstrip(),
                "conflict",
            )


def _kind_of(error: Exception) -> messages.Kind:
    match error:
        case RequestError():
            return error.kind
        case StorageError() | OSError():
            return "storage"
        case DivergenceError():
            return "diverged"
        case TolmanError():
            return "invalid"
    return "internal"
