"""Updates on transitions from a caller's own buffer."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from tolman.agent.calls import read_end_flags
from tolman.agent.runtime import Runtime
from tolman.errors import EnvError, UsageError, diverged
from tolman.experience import Observation, Percept, Transitions
from tolman.settings.regimes import OffPolicySettings


def learn(
    runtime: Runtime, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, mask: Any
) -> float:
    """One update, and its loss. The arguments are those of `Agent.learn`."""
    settings, layout = runtime.settings, runtime.core.layout
    needs_more = settings.recurrent or settings.past_actions != "none"
    if not isinstance(settings, OffPolicySettings) or needs_more or settings.samples_teams:
        raise UsageError(
            "`learn` takes single transitions, so it suits off-policy algorithms without an LSTM, "
            "a mixer or past_actions. Feed whole episodes through `observe`, with `action`."
        )
    try:
        rewards, ended = (
            np.asarray(reward, np.float32),
            read_end_flags("terminated", terminated, runtime.warnings),
        )
    except (TypeError, ValueError) as error:
        raise UsageError(f"reward and terminated must be arrays of numbers: {error}.") from None
    if rewards.ndim != 1 or not rewards.size or ended.shape != rewards.shape:
        raise UsageError(
            f"reward and terminated need one entry for each transition, but their shapes are "
            f"{rewards.shape} and {ended.shape}."
        )
    if not np.isfinite(rewards).all():
        raise EnvError(f"The minibatch has the reward {rewards[~np.isfinite(rewards)][0]}.")
    count = len(rewards)
    start, end = _stacks(runtime, obs, count), _stacks(runtime, next_obs, count)
    legal = end.mask if mask is None else layout.actions.read_mask(mask, (count,))
    if not legal[~ended].any(-1).all():
        raise EnvError("In the minibatch an action mask allows no action.")
    batch = Transitions(
        obs=start.observation,
        mask=start.mask,
        action=layout.actions.from_env(action, count),
        reward=rewards[None],
        length=np.ones(count, np.int32),
        next_obs=end.observation,
        next_mask=legal,
        terminated=ended,
        weight=np.ones(count, np.float32),
    )
    *_, metrics = runtime.update(batch)
    runtime.clock.skip_round()
    if not np.isfinite(loss := float(np.asarray(metrics)[0, 0])):
        raise diverged(runtime.clock.steps)
    return loss


def _stacks(runtime: Runtime, given: Any, count: int) -> Percept:
    """[count, history, ...] as a replay buffer would give them, with the newest frames' masks."""
    core, layout, history = runtime.core, runtime.core.layout, runtime.settings.history
    is_encoded = runtime.spec.encoder is not None
    depth = 1 if runtime.settings.stacked and not is_encoded else history
    lead = (count, depth) if depth > 1 else (count,)
    percept = layout.empty(count * depth)
    if is_encoded and (features := _as_features(runtime, given, lead)) is not None:
        return Percept(Observation(features.reshape(count, depth, -1), ()), percept.mask[:count])
    if core.transform.remembers:
        raise UsageError("This encoder sees several frames: give `learn` what `features` returns.")

    def flatten(part: Any) -> np.ndarray:
        array = np.asarray(part)
        if array.shape[: len(lead)] != lead:
            axes = "transitions, then the history" if depth > 1 else "transitions"
            raise UsageError(f"Observations must lead with {lead}, the {axes}, not {array.shape}.")
        return array.reshape(count * depth, *array.shape[len(lead) :])

    flat = given = _newest(layout.space, given, depth)
    if depth > 1 or not any(field.kind in ("words", "entities") for field, _ in layout.leaves):
        flat = jax.tree.map(flatten, given, is_leaf=lambda node: isinstance(node, list))
    layout.write(percept, None, flat, None)
    layout.check(percept, runtime.clock.steps)
    row = core.blank_row(percept)
    transform = core.transform.initial_state(count * depth, rewarding=False)
    prepared = jax.device_get(runtime.jitted.prepare(runtime.encoder_weights, transform, row))

    def stack(frames: np.ndarray) -> np.ndarray:
        frames = frames.reshape(count, depth * frames.shape[1], *frames.shape[2:])
        return np.broadcast_to(frames, (count, history, *frames.shape[2:]))

    return Percept(jax.tree.map(stack, prepared), percept.mask[depth - 1 :: depth])


def _newest(space: spaces.Space[Any], given: Any, depth: int) -> Any:
    """Stacks may be too long, where a program counts on an earlier default for `history`."""
    if isinstance(space, spaces.Dict) and isinstance(given, Mapping):
        return {
            k: _newest(space[k], v, depth) if k in space.spaces else v for k, v in given.items()
        }
    if isinstance(space, spaces.Tuple) and isinstance(given, tuple) and len(given) == len(space):
        return tuple(_newest(part, each, depth) for part, each in zip(space, given, strict=True))
    is_plain = bool(space.shape) or (space.shape == () and depth > 1)  # else it may be one-hot
    shape: tuple[int, ...] = np.shape(given) if is_plain else ()
    if len(shape) > 1 and shape[2:] == space.shape and shape[1] > depth:
        return np.asarray(given)[:, -depth:] if depth > 1 else np.asarray(given)[:, -1]
    return given


def _as_features(runtime: Runtime, given: Any, lead: tuple[int, ...]) -> np.ndarray | None:
    """`given` if it has the shape of what `Agent.features` returns, else None."""
    shape = runtime.core.preprocessor.stored().vector.shape
    if not isinstance(given, list | np.ndarray | jax.Array) or np.shape(given) != (*lead, *shape):
        return None
    if runtime.core.layout.space.shape == shape:
        raise UsageError("`learn` cannot tell these features from observations of equal shape.")
    features = np.asarray(given, np.float32)
    if not np.isfinite(features).all():
        raise EnvError(f"The minibatch has the feature {features[~np.isfinite(features)][0]}.")
    return features
