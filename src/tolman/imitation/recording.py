"""A recording: what an expert saw as it played, and for comparison what random play sees."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tolman.agent.agent import load
from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.buffers.pieces import PIECE_BYTES
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError
from tolman.experience import Action, Observation, Row
from tolman.maths.compiling import jit
from tolman.maths.randomness import Purpose
from tolman.networks.predictor import is_cut
from tolman.networks.transforms import EncoderWeights, FrozenEncoder, TransformState
from tolman.pretrained import encoders
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import describe_spaces, rebuild_spaces
from tolman.spaces.layout import Layout
from tolman.storage.checkpoint import CheckpointWriter, read_manifest, restoring
from tolman.storage.migrations import read_arrays
from tolman.storage.run_folder import RunFolder
from tolman.stored_names import by_name, from_names, stored_as
from tolman.training.playing import step_frozen
from tolman.training.policies import AgentPolicy
from tolman.training.step_log import env_seeds

_SHARE_OF_RANDOM = 0.2


class Play(NamedTuple):
    """T successive rows."""

    features: np.ndarray  # float32 [T, F]
    cut: np.ndarray  # bool [T]: a sequence starts here


@stored_as("observation", "action", "reward", "first")
class _Seen(NamedTuple):
    """The part of a `Row` that is recorded."""

    observation: Observation
    action: Action | None
    reward: np.ndarray
    first: np.ndarray


def record(
    expert: Path, env: Any, env_args: Mapping[str, Any], out: Path, steps: int, seed: int
) -> dict[str, Any]:
    """Gives the mean reward of a step of each kind of play."""
    (target := RunFolder(out).anchored()).check_unused()
    runtime = load(expert, replay=False)._runtime
    encoder = encoders.of_agent(RunFolder(expert).checkpoint(best=False))
    spec, layout = runtime.spec, runtime.spec.layout
    frozen = FrozenEncoder(layout.fields, layout.actions.spec, encoder, encoder.settings)
    files: dict[str, list[str]] = {"expert": [], "random": []}
    means = {}
    piece = max(1, PIECE_BYTES // runtime.jitted.step_input.nbytes)
    with EnvFactory(env, env_args) as factory, ExitStack() as stack:
        if factory.team is not None:
            raise SettingError("`record` takes the play of a single agent, and this has several.")
        spec.enter(factory)
        writer = stack.enter_context(CheckpointWriter(target.path))
        for player, count in {"expert": steps, "random": round(_SHARE_OF_RANDOM * steps)}.items():
            rows, total = _play(runtime, factory, count, seed, is_random=player == "random"), 0.0
            while part := list(islice(rows, piece)):
                stacked = jax.tree.map(lambda *arrays: np.concatenate(arrays), *part)
                files[player].append(writer.add("play", by_name(stacked)).name)
                total += float(stacked.reward.sum())
            means[player] = total / count
        file = writer.add("encoder", by_name(frozen.weights(encoder.tensors))).name
        spaces = describe_spaces(spec.observation_space, spec.action_space)
        contents = {"encoder": encoders.describe(encoder, file), "play": files}
        writer.commit("recording", spaces | contents)
    return means


def _play(
    runtime: Runtime, factory: EnvFactory, count: int, seed: int, is_random: bool
) -> Iterator[_Seen]:
    """Rows [1] of one stream. They hold an action only if the encoder is one that sees actions."""
    layout, entropy = runtime.spec.layout, (seed, Purpose.RECORDING, is_random)
    collector = Collector(runtime, 1, entropy)
    rng, playing = np.random.default_rng(entropy), np.ones(1, bool)
    sees_actions = runtime.settings.past_actions != "none"
    with factory.parallel(layout, 1, runtime.spec.atari) as envs:
        envs.reset(env_seeds(1, *entropy))
        chosen, reward, first = layout.actions.blank(1), np.zeros(1), playing
        while count:
            active, (observation, mask, _) = envs.ready.copy(), envs.percept
            if active.all():
                led, paid = chosen if sees_actions else None, (reward * ~first).astype(np.float32)
                yield jax.tree.map(np.copy, _Seen(observation, led, paid, first))
                count -= 1
            chosen = collector.choose(envs.percept, active)
            if is_random:
                for part, random in zip(chosen, layout.actions.at_random(mask, rng), strict=True):
                    part[:] = random
            reward, _, ended = step_frozen(AgentPolicy(collector), envs, chosen, active)
            first = ended | ~active


class Recording:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manifest = manifest = read_manifest(folder, "recording")
        with restoring(folder):
            self.encoder_spec = spec = encoders.rebuild(folder, manifest["encoder"], None)
            observation_space, action_space = rebuild_spaces(manifest)
            actions = Actions.of(action_space, spec.settings.actions)
            self._layout = Layout(
                observation_space, actions, max_entities=spec.settings.max_entities
            )
            self._files = manifest["play"]
            self._encoder = FrozenEncoder(self._layout.fields, actions.spec, spec, spec.settings)
        self.weights = self._encoder.weights(spec.tensors)
        self._encode = jit(self._encode_in_turn)

    def play(self, player: str) -> Play:
        """That of the `expert`, or the `random` play, through the expert's encoder."""
        state, parts = self._encoder.initial_state(1, rewarding=False), []
        with restoring(self._folder):
            for name in self._files[player]:
                saved = read_arrays(self._folder, self._manifest, name)
                reward, first = saved["reward"], saved["first"]
                blank = self._layout.actions.blank(len(first))
                observation, mask, _ = self._layout.empty(len(first))
                never = np.zeros_like(first)
                sees_actions = self.encoder_spec.settings.past_actions != "none"
                seen = from_names(
                    _Seen(observation, blank if sees_actions else None, reward, first), saved
                )
                rows = Row(
                    seen.observation, mask, seen.action or blank, reward, never, never, first
                )
                state, features = self._encode(self.weights, state, rows)
                parts.append(Play(np.asarray(features)[:, 0], np.asarray(is_cut(first, reward))))
        return Play(*map(np.concatenate, zip(*parts, strict=True)))

    def _encode_in_turn(
        self, weights: EncoderWeights, state: TransformState, rows: Row
    ) -> tuple[TransformState, jax.Array]:
        of_one_stream = jax.tree.map(lambda array: array[:, None], rows)
        return jax.lax.scan(
            lambda carry, row: self._encoder.encode(weights, carry, row), state, of_one_stream
        )
