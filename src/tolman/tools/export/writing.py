"""Writes an agent's policy as ONNX, once onnxruntime has shown that it acts as the agent does."""

import copy
import json
import logging
from os import PathLike
from typing import Any

import jax
import numpy as np

import tolman
from tolman.agent.agent import Agent
from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.errors import ExportError, UsageError
from tolman.experience import Action
from tolman.paths import user_path
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import describe_spaces
from tolman.spaces.layout import MASK_KEY, Layout
from tolman.storage.files import explaining, write_atomically
from tolman.tools.export.policy import STATE, Policy, Port

_STREAMS, _STEPS = 8, 6  # of the check
_TOLERANCE = 2e-3  # of the largest score, or of a continuous action's range
_WIDEST = 1e6  # a bound beyond this stands for none
_LACKS_MASK = (
    "This agent trained with action masks, but the model takes none, so it will choose illegal "
    "actions. Export with --mask (in Python, mask=True)."
)


def export(agent: Agent, path: str | PathLike[str], *, mask: bool = False) -> dict[str, list[Port]]:
    """Writes the greedy policy to an ONNX file. With `mask`, it takes an `action_mask` too.

    Gives its `inputs` and `outputs`, each as a `name`, a `shape` behind the batch, and a `dtype`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"export takes an Agent, not {agent!r}. `tolman.load` opens one.")
    try:
        import onnxruntime

        from tolman.tools.export.conversion import convert
        from tolman.tools.export.rules import NoRuleError
    except ImportError as error:
        raise ExportError(f"Export needs ONNX: pip install 'tolman[onnx]' ({error}).") from None
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    try:
        with jax.enable_x64(False):
            policy = Policy(agent._runtime, mask)
            model = convert(policy, policy.inputs, policy.outputs)
    except NoRuleError as error:
        raise ExportError(f"The network uses JAX's {error}, which cannot be exported.") from None
    model.producer_name, model.producer_version = "tolman", tolman.__version__
    notes: dict[str, Any] = {
        "preset": agent.preset,
        "steps": agent.steps,
        "atari": agent._spec.atari,
    }
    lacks_mask = agent._runtime.needs_mask and not mask
    notes |= {"action_repeat": agent.settings.action_repeat, "lacks_mask": lacks_mask}
    notes |= describe_spaces(agent.observation_space, agent.action_space)
    model.doc_string = f"Observations: {agent.observation_space}. Actions: {agent.action_space}."
    model.doc_string += f" {_LACKS_MASK}" * lacks_mask
    for key, value in notes.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    data = model.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise ExportError(f"onnxruntime cannot run this policy: {error}") from None
    _check(session, policy, agent._runtime)
    file = user_path(path)
    with explaining("write", file):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, data)
    if lacks_mask:
        logging.getLogger("tolman").warning(_LACKS_MASK)
    return {"inputs": policy.inputs, "outputs": policy.outputs}


def _check(session: Any, policy: Policy, runtime: Runtime) -> None:
    """Beside the agent's own collector, on random observations; some episodes restart midway."""
    greedy = Runtime(runtime.spec.with_settings(epsilon_frozen=0, action_repeat=1))
    greedy.state, layout, rng = runtime.state, runtime.core.layout, np.random.default_rng(0)
    collector = Collector(greedy, _STREAMS, (0,))
    percept, everyone = layout.empty(_STREAMS), np.ones(_STREAMS, bool)
    state = np.zeros((_STREAMS, *policy.inputs[-1].shape), np.float32)
    for step in range(_STEPS):
        samples = [_sample(layout, policy.has_mask, rng) for _ in range(_STREAMS)]
        for index, (observation, mask) in enumerate(samples):
            layout.write(percept, index, observation, mask)
        columns = zip(*([*layout.split(obs), mask] for obs, mask in samples), strict=True)
        feed = {p.name: np.array(c, p.dtype) for p, c in zip(policy.inputs, columns, strict=False)}
        results = session.run(None, feed | ({STATE: state} if policy.has_state else {}))
        actions, others = results[: len(layout.actions.parts)], results[len(layout.actions.parts) :]
        with jax.default_matmul_precision("highest"):  # a GPU would round more than ONNX does
            scores: Any = collector.preview(percept).scores
            chosen = collector.choose(percept, everyone)
        theirs = layout.actions.from_env(layout.actions.nest(actions), _STREAMS)
        agrees = np.asarray(chosen.discrete == theirs.discrete)
        # After another choice, the amounts may differ too.
        near = _amounts_agree(layout.actions, chosen, actions) | ~agrees.all(1)
        if scores is not None:  # near ties may fall either way
            scores = np.asarray(scores)
            slack = _TOLERANCE * np.abs(scores).max()
            taken = [
                np.take_along_axis(scores, np.asarray(a.discrete)[..., None], 2)
                for a in (chosen, theirs)
            ]
            misses = np.abs(scores[:, layout.actions.all_legal] - others[0])
            agrees = np.append(np.abs(taken[0] - taken[1]), misses) <= slack
            collector.override(theirs, np.not_equal(chosen.discrete, theirs.discrete).any(1))
        if not (agrees.all() and near.all()):
            raise ExportError(
                f"The ONNX model does not act as the agent does, at step {step + 1} of the check, "
                "so nothing was written."
            )
        ended = rng.random(_STREAMS) < 0.2
        collector.end_episodes(ended)
        state = others[-1] * ~ended[:, None] if policy.has_state else state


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
