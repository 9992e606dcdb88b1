"""A recording: what an expert saw as it played, and for comparison what random play sees."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tolman.agent import fronts
from tolman.agent.agent import load
from tolman.agent.driver import Driver
from tolman.agent.engine import Engine
from tolman.envs.actions import Actions
from tolman.envs.descriptions import describe_spaces, rebuild_spaces
from tolman.envs.layout import Layout
from tolman.envs.source import Source
from tolman.experience import Observation, Row, Tensor
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.trees import by_name
from tolman.memory.pieces import PIECE_BYTES
from tolman.networks.front import Front, Frozen, Watch
from tolman.networks.predictor import is_cut
from tolman.storage.checkpoint import CheckpointWriter, read_manifest, read_tensors, restoring
from tolman.storage.run_folder import RunFolder
from tolman.training.evaluation import step_frozen
from tolman.training.trace import env_seeds

_SHARE_OF_RANDOM = 0.2


class Play(NamedTuple):
    """T successive rows."""

    features: Tensor  # float32 [T, F]
    cut: Tensor  # bool [T]: a sequence starts here


def record(
    expert: Path, env: Any, env_args: Mapping[str, Any], out: Path, steps: int, seed: int
) -> dict[str, Any]:
    """Gives the mean reward of a step of each kind of play."""
    (target := RunFolder(out).anchored()).check_unused()
    engine = load(expert, replay=False)._engine
    plan = fronts.front_of(RunFolder(expert).checkpoint(best=False))
    blueprint, layout = engine.blueprint, engine.blueprint.layout
    front = Front(layout.fields, layout.actions.controls, plan, plan.settings)
    files: dict[str, list[str]] = {"expert": [], "random": []}
    means = {}
    piece = max(1, PIECE_BYTES // engine.programs.arrival.nbytes)
    with Source(env, env_args) as source, ExitStack() as stack:
        source.check_fits(layout, blueprint.atari)
        writer = stack.enter_context(CheckpointWriter(target.path))
        for player, count in {"expert": steps, "random": round(_SHARE_OF_RANDOM * steps)}.items():
            rows, total = _play(engine, source, count, seed, is_random=player == "random"), 0.0
            while part := list(islice(rows, piece)):
                stacked = jax.tree.map(lambda *arrays: np.concatenate(arrays), *part)
                files[player].append(writer.add("play", by_name(stacked)).name)
                total += float(stacked.reward.sum())
            means[player] = total / count
        encoder = writer.add("encoder", by_name(front.arrays(plan.tensors))).name
        spaces = describe_spaces(blueprint.observation_space, blueprint.action_space)
        contents = {"encoder": fronts.describe_front(plan, encoder), "play": files}
        writer.commit("recording", spaces | contents)
    return means


def _play(engine: Engine, source: Source, count: int, seed: int, is_random: bool) -> Iterator[Row]:
    """Rows [1] of one copy. They hold an action only if the encoder is one that sees actions."""
    layout, entropy = engine.blueprint.layout, (seed, 6, is_random)
    driver = Driver(engine, 1, randomness.make_key(*entropy), recording=False)
    rng, playing = np.random.default_rng(entropy), np.ones(1, bool)
    sees_actions = engine.settings.past_actions != "none"
    with source.copies(layout, 1, engine.blueprint.atari) as copies:
        copies.reset(env_seeds(1, *entropy))
        chosen, reward, first = layout.actions.blank(1), np.zeros(1), playing
        while count:
            active, (observation, mask, _) = copies.ready.copy(), copies.percept
            if active.all():
                led, paid = chosen if sees_actions else None, (reward * ~first).astype(np.float32)
                yield jax.tree.map(np.copy, Row(observation, None, led, paid, None, None, first))
                count -= 1
            chosen = driver.act(copies.percept, active)
            if is_random:
                chosen[:] = layout.actions.at_random(mask, rng)
            reward, ended = step_frozen(driver, copies, chosen, active)
            first = ended | ~active


class Recording:
    def __init__(self, folder: Path) -> None:
        self._folder, manifest = folder, read_manifest(folder, "recording")
        with restoring(folder):
            self.plan = plan = fronts.rebuild_front(folder, manifest["encoder"], None)
            observation_space, action_space = rebuild_spaces(manifest)
            actions = Actions.of(action_space, plan.settings.actions)
            layout, self._files = Layout(observation_space, actions), manifest["play"]
            self._front = Front(layout.fields, actions.controls, plan, plan.settings)
        self.frozen = self._front.arrays(plan.tensors)
        self._images = len(layout.empty(1).observation.images)
        self._encode = jit(self._encode_in_turn)

    def play(self, player: str) -> Play:
        """That of the `expert`, or the `random` play, through the expert's encoder."""
        watch, parts = self._front.watch(1, rewarding=False), []
        with restoring(self._folder):
            for name in self._files[player]:
                saved = read_tensors(self._folder, name)
                images = tuple(saved[f"observation.images.{i}"] for i in range(self._images))
                observation = Observation(saved["observation.vector"], images)
                action, reward, first = saved.get("action"), saved["reward"], saved["first"]
                rows = Row(observation, None, action, reward, None, None, first)
                watch, features = self._encode(self.frozen, watch, rows)
                parts.append(Play(np.asarray(features)[:, 0], is_cut(first, reward)))
        return Play(*map(np.concatenate, zip(*parts, strict=True)))

    def _encode_in_turn(self, frozen: Frozen, watch: Watch, rows: Row) -> tuple[Watch, Tensor]:
        of_one_copy = jax.tree.map(lambda array: array[:, None], rows)
        return jax.lax.scan(lambda w, row: self._front.encode(frozen, w, row), watch, of_one_copy)
