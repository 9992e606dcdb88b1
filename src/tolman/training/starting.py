"""What `train`, `resume` and `fit` share on their way to a `Trainer`."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from os import PathLike
from typing import Any

from tolman.agent.agent import Agent
from tolman.agent.spec import AgentSpec
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, SpaceError
from tolman.presets.run_config import RunConfig
from tolman.settings.values import read_flag, read_number
from tolman.storage.run_folder import Progress, RunFolder
from tolman.training.checkpointer import Checkpointer, budget_of
from tolman.training.events import Callback
from tolman.training.progress_bar import ProgressBar, is_interactive


class NewFolder:
    """It is checked at once, but left untouched until nothing else could refuse the run."""

    def __init__(self, out: str | PathLike[str]) -> None:
        self._named = RunFolder(out)
        self._named.check_unused()
        self._folder = self._named.anchored()

    def checkpointer(
        self,
        config: RunConfig,
        passed: Mapping[str, Any],
        agent: Agent,
        progress: Progress,
        owned: ExitStack,
    ) -> tuple[Checkpointer, Callable[[], None]]:
        """Also gives the call that takes the folder. `passed` is what `resume` may need again."""
        saver = Checkpointer(self._folder, config, config.resume_command(self._named.path, passed))

        def claim() -> None:
            owned.enter_context(self._folder.locked())
            self._folder.check_unused()
            saver.open(agent._collectors, progress, is_last=False)
            agent._source = self._folder.path

        return saver, claim


def config_of(
    spec: AgentSpec, factory: EnvFactory, steps: int, seed: int, workers: int = 0
) -> RunConfig:
    return RunConfig(
        env=factory.name,
        preset=spec.preset,
        algorithm=spec.algorithm.__name__ if "algorithm" in spec.own_code else None,
        seed=seed,
        workers=workers or None,
        situation=str(spec.situation),
        sizes=spec.situation.sizes,
        env_args=factory.env_args,
        **budget_of(spec, steps),
    )


def read_limits(steps: object, minutes: object, until: object) -> tuple[float | None, float | None]:
    if steps is not None and minutes is not None:
        raise SettingError("`steps` and `minutes` are two kinds of budget: give one.")
    return (
        None if minutes is None else read_number("minutes", minutes, above=0),
        None if until is None else read_number("until", until),
    )


def open_eval_env(
    stack: ExitStack, env: Any, factory: EnvFactory, given: Any, arguments: Mapping[str, Any] | None
) -> EnvFactory | None:
    if not isinstance(arguments or {}, Mapping):
        raise SettingError(f"eval_env_args takes a dict, not {arguments!r:.100}.")
    if given is None and not arguments:
        return None
    arguments = arguments if given is not None else factory.env_args | dict(arguments or {})
    return stack.enter_context(EnvFactory(env if given is None else given, arguments))


def with_bar(callbacks: list[Callback], wanted: bool | None, stack: ExitStack) -> list[Callback]:
    if not (is_interactive(sys.stderr) if wanted is None else read_flag("progress_bar", wanted)):
        return callbacks
    stack.callback((bar := ProgressBar()).close)
    return [*callbacks, bar]


def move_into(agent: Agent, factory: EnvFactory, eval_env: EnvFactory | None) -> None:
    spec = agent._spec
    if factory.opponent is not None and spec.team is not None and not spec.is_player:
        raise SettingError("A team trains in every seat, so it takes no `opponent`.")
    spec.enter(factory, factory.opponent)
    try:
        if eval_env is not None:
            spec.enter(eval_env, factory.opponent)
    except SpaceError as error:
        raise SpaceError(f"eval_env does not fit. {error}") from None
    agent._regroup(factory.team_in_training)
