"""Atari, through ale-py's native vector environment."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import gymnasium
import numpy as np
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from tolman.envs.gymnasium_vector import GymnasiumVectorEnvs
from tolman.envs.vector import Outcome, Task, idle
from tolman.errors import EnvError, suggestion
from tolman.experience import Action
from tolman.process import own_cores
from tolman.settings.schema import Settings
from tolman.settings.values import Size, Strict, validate
from tolman.spaces.layout import Layout

_OURS = {"self", "num_envs", "batch_size", "autoreset_mode"}
_OPTIONS = {
    name: parameter.default
    for name, parameter in inspect.signature(AtariVectorEnv.__init__).parameters.items()
    if name not in _OURS
}
_PLAIN_DEFAULTS = {  # for what an id leaves out
    name: inspect.signature(AtariEnv.__init__).parameters[name].default
    for name in ("frameskip", "repeat_action_probability")
}
_Side = Annotated[Size, Field(le=1024)]


class Preprocessing(Strict):
    """The options that shape what an agent sees and does, which it therefore records."""

    img_height: _Side
    img_width: _Side
    stack_num: Annotated[Size, Field(le=64)]
    grayscale: bool
    maxpool: bool
    frameskip: Size
    full_action_space: bool


def is_native(spec: EnvSpec, env_args: Mapping[str, Any]) -> bool:
    """Whether it is a game that the vector environment can give as `gymnasium.make` would."""
    if (
        spec.entry_point != "ale_py.env:AtariEnv"
        or spec.max_episode_steps
        or spec.additional_wrappers
    ):
        return False
    options = spec.kwargs | dict(env_args)
    is_other_game = any(options.get(name) is not None for name in ("mode", "difficulty"))
    return not (is_other_game or options.get("obs_type") == "ram" or options.get("sound_obs"))


def screen_size(settings: Settings) -> tuple[int, int]:
    size = settings.frame_size or (210, 160)
    return size[0], size[-1]


class AtariGame:
    """A game with the options of its id and of the user."""

    def __init__(self, from_id: Mapping[str, Any], env_args: Mapping[str, Any]) -> None:
        given = _PLAIN_DEFAULTS | dict(from_id)
        self._from_id = {k: v for k, v in given.items() if k in _OPTIONS and v is not None}
        self._env_args = {k: v for k, v in env_args.items() if k != "render_mode"}
        # With it the emulator would end the game at the first lost life, in evaluation too.
        if self._env_args.pop("episodic_life", False):
            self._env_args["life_loss_info"] = True
        if (kind := self._env_args.pop("obs_type", None)) is not None:
            if kind not in ("rgb", "grayscale"):
                raise EnvError(f"obs_type={kind!r} is not one of rgb, grayscale and ram.")
            self._env_args["grayscale"] = kind == "grayscale"
        if "max_episode_steps" in self._env_args:
            raise EnvError(
                "For Atari, cap training episodes by the setting max_episode_steps, or all "
                "episodes by the environment argument max_num_frames_per_episode."
            )
        sticky = self._env_args.get("repeat_action_probability", 0)
        if not (isinstance(sticky, int | float) and 0 <= sticky <= 1):
            raise EnvError(f"repeat_action_probability={sticky!r} must be from 0 to 1.")
        for name in self._env_args.keys() - _OPTIONS.keys():
            raise EnvError(
                f"ale-py's vector environment has no option '{name}'.{suggestion(name, _OPTIONS)} "
                f"It has: {', '.join(_OPTIONS)}."
            )
        if not isinstance(frameskip := (self._from_id | self._env_args)["frameskip"], int):
            raise EnvError(
                f"ale-py's vector environment cannot skip a random number of frames, {frameskip}. "
                "Use the game's ALE/...-v5 id, or set the environment argument frameskip=4."
            )

    @property
    def is_continuous(self) -> bool:
        return bool((self._from_id | self._env_args).get("continuous"))

    def implied_settings(self) -> dict[str, Any]:
        """The agent's settings that follow from the emulator and the user's arguments for it."""
        args = self._env_args
        names = {"stack_num": "history", "grayscale": "grey", "life_loss_info": "life_loss"}
        implied = {setting: args[option] for option, setting in names.items() if option in args}
        if "img_height" in args or "img_width" in args:
            implied["frame_size"] = (args.get("img_height", 84), args.get("img_width", 84))
        return implied | {"stacked": True}

    def preprocessing(self, settings: Settings) -> dict[str, Any]:
        height, width = screen_size(settings)
        ours = {"img_height": height, "img_width": width, "grayscale": settings.grey}
        options = _OPTIONS | self._from_id | ours | {"stack_num": settings.history} | self._env_args
        recorded = {name: options[name] for name in Preprocessing.model_fields}
        return validate(Preprocessing, recorded).model_dump()

    def make(
        self, num_envs: int, preprocessing: Mapping[str, Any], spare_cores: int = 0
    ) -> AtariVectorEnv:
        """Rewards are raw and episodes whole, unless the user's arguments say otherwise."""
        threads = min(max(own_cores() - spare_cores, 1), num_envs)
        options = {"reward_clipping": False, "num_threads": threads, **self._from_id}
        options |= {**preprocessing, **self._env_args}
        options["life_loss_info"] = False  # it would hide the end of the game; we count lives
        try:
            return AtariVectorEnv(num_envs=num_envs, **options)
        except (
            TypeError,
            ValueError,
            RuntimeError,
            AssertionError,
            gymnasium.error.Error,
        ) as error:
            reason = str(error).splitlines()[0]
            raise EnvError(f"ale-py refuses the arguments {self._env_args}: {reason}") from None


class AtariEnvs(GymnasiumVectorEnvs):
    """The emulators run in their own threads while the agent learns."""

    def __init__(self, layout: Layout, env: AtariVectorEnv, limit: int, life_loss: bool) -> None:
        super().__init__(layout, env, limit)
        self._ale, self._life_loss = env, life_loss

    def reset(self, seeds: Sequence[int]) -> None:
        self.ready[:] = True
        self._write(*self._ale.reset(seed=np.array(seeds)))

    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        lives = self._shown[1]["lives"]
        self._ale.send(np.asarray(self.layout.actions.to_env(chosen)))
        try:
            meanwhile()
        finally:
            result = self._ale.recv()
        reward, terminated, ended = self._receive(*result)
        return reward, terminated | ((result[4]["lives"] < lives) & self._life_loss), ended
