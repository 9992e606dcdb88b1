"""Runs an exported model beside the agent's own collector, on random observations."""

import copy
from collections.abc import Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np

from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.errors import ExportError
from tolman.experience import Action, Percept
from tolman.maths.trees import take
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import MASK_KEY
from tolman.tools.export.policy import GreedyFunction, Part

_STREAMS, _STEPS = 8, 6  # for each member
_TOLERANCE = 2e-3  # of the largest score, or of a continuous action's range
_WIDEST = 1e6  # a bound beyond this stands for none


def check(session: Any, policy: GreedyFunction, runtime: Runtime) -> None:
    """Some episodes restart midway, and some members are absent."""
    plain = {"epsilon_frozen": 0, "action_repeat": 1, "sample_frozen": False}
    greedy, size = Runtime(runtime.spec.with_settings(**plain)), len(policy.parts)
    greedy.state, layout, rng = runtime.state, runtime.core.layout, np.random.default_rng(0)
    collector, percept = Collector(greedy, _STREAMS * size, (0,)), layout.empty(_STREAMS * size)
    members = [(part, slice(member, None, size)) for member, part in enumerate(policy.parts)]
    state = np.zeros((_STREAMS, *policy.inputs[-1].shape), np.float32)
    for step in range(_STEPS):
        columns = [c for part, own in members for c in _show(part, take(percept, own), rng)]
        if percept.alive is not None:
            percept.alive[:] = rng.random(len(percept.alive)) < (0.8 if policy.has_alive else 1)
            columns += [percept.alive.reshape(-1, size)] * policy.has_alive
        columns += [state] * policy.has_state
        feed = {p.name: np.array(c, p.dtype) for p, c in zip(policy.inputs, columns, strict=True)}
        results = iter(session.run(None, feed))
        with jax.default_matmul_precision("highest"):  # a GPU would round more than ONNX does
            scores = jax.device_get(collector.preview(percept).scores)
            chosen = collector.choose(percept, np.ones(collector.streams, bool))
        if not all(_agrees(part, *take((chosen, scores), own), results) for part, own in members):
            raise ExportError(
                f"The ONNX model does not act as the agent does, at step {step + 1} of the check, "
                "so nothing was written."
            )
        ended = rng.random(_STREAMS) < 0.2
        collector.end_episodes(ended.repeat(size))
        state = next(results) * ~ended[:, None] if policy.has_state else state


def _show(part: Part, percept: Percept, rng: np.random.Generator) -> list[Any]:
    """Writes random observations, and gives them as the part's inputs."""
    samples = [_sample(part.layout, part.has_mask, rng) for _ in range(_STREAMS)]
    for stream, (observation, mask) in enumerate(samples):
        (part.padding or part.layout).write(percept, stream, observation, mask)
    columns = zip(*([*part.layout.split(obs), mask] for obs, mask in samples), strict=True)
    return list(columns)[: len(part.inputs)]


def _agrees(part: Part, chosen: Action, scores: Any, results: Iterator[Any]) -> bool:
    """Near ties may fall either way. Then `chosen` is changed, for the agent to remember."""
    actions, (chosen, scores) = part.layout.actions, part.own(chosen, scores)
    given = list(islice(results, len(actions.parts)))
    theirs = actions.from_env(actions.nest(given), _STREAMS)
    agrees = np.asarray(chosen.discrete == theirs.discrete)
    differs = ~agrees.all(1)  # after another choice, the amounts may differ too
    near = _amounts_agree(actions, chosen, given) | differs
    if part.has_scores:
        taken = [
            np.take_along_axis(scores, np.asarray(a.discrete)[..., None], 2)
            for a in (chosen, theirs)
        ]
        misses = np.abs(scores[:, actions.all_legal] - next(results))
        agrees = np.append(np.abs(taken[0] - taken[1]), misses) <= _TOLERANCE * np.abs(scores).max()
        for ours, other in zip(chosen, theirs, strict=True):
            ours[differs] = other[differs]
    return bool(agrees.all() and near.all())


def _amounts_agree(actions: Actions, chosen: Action, given: list[np.ndarray]) -> np.ndarray:
    """bool [B], over the continuous parts. Whole numbers may round either way."""
    agrees = np.ones(_STREAMS, bool)
    for part, own, theirs in zip(actions.parts.values(), actions.split(chosen), given, strict=True):
        if part.spec.dimensions:
            ours = np.asarray(part.to_env(own))
            first, second = (part.from_env(each, _STREAMS).continuous for each in (ours, theirs))
            is_rounding = np.abs(ours - theirs.astype(float)) <= (ours.dtype.kind != "f")
            near = (np.abs(first - second) <= 2 * _TOLERANCE) | is_rounding.reshape(first.shape)
            agrees &= near.all(1)
    return agrees


def _sample(layout: Layout, with_mask: bool, rng: np.random.Generator) -> tuple[Any, Any]:
    space: Any = copy.deepcopy(layout.space)
    _narrow(space)
    space.seed(int(rng.integers(2**31)))
    observation, mask = space.sample(), None
    while with_mask and (mask is None or not layout.actions.read_mask(mask, ()).any(-1).all()):
        mask = rng.random(layout.actions.mask_size) < 0.8
    if layout.has_mask:
        observation[MASK_KEY] = np.ones_like(observation[MASK_KEY]) if mask is None else mask
    return observation, mask


def _narrow(space: Any) -> None:
    parts = getattr(space, "spaces", [space.feature_space] if hasattr(space, "stack") else ())
    for part in parts.values() if isinstance(parts, dict) else parts:
        _narrow(part)
    if hasattr(space, "bounded_below") and space.dtype.kind == "f":
        space.bounded_below = space.bounded_below & (space.low > -_WIDEST)
        space.bounded_above = space.bounded_above & (space.high < _WIDEST)
