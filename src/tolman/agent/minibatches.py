"""Updates on transitions from a caller's own memory."""

from typing import Any

import jax
import numpy as np

from tolman.agent.driver import diverged
from tolman.agent.engine import Engine
from tolman.errors import EnvError, UsageError
from tolman.experience import Observation, Percept, Tensor, Transitions


def learn(
    engine: Engine, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, mask: Any
) -> float:
    """One update, and its loss. The arguments are those of `Agent.learn`."""
    settings, layout = engine.settings, engine.system.layout
    if engine.system.is_on_policy or settings.recurrent or settings.past_actions != "none":
        raise UsageError(
            "`learn` takes single transitions, so it suits Q-learning and DDPG without an LSTM or "
            "past_actions. Feed whole episodes through `observe`, with `action`."
        )
    try:
        rewards, ended = np.asarray(reward, np.float32), np.asarray(terminated, bool)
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
    start, end = _stacks(engine, obs, count), _stacks(engine, next_obs, count)
    legal = end.mask if mask is None else layout.actions.read_mask(mask, (count,))
    if not legal[~ended].any(-1).all():
        raise EnvError("In the minibatch an action mask allows no action.")
    batch = Transitions(
        start=start.observation,
        action=layout.actions.from_env(action, count),
        rewards=rewards[None],
        length=np.ones(count, np.int32),
        end=end.observation,
        end_mask=legal,
        terminated=ended,
        weight=np.ones(count, np.float32),
    )
    rate = np.float32(engine.clock.learning_rate)
    *_, statistics = engine.update(batch, rate, True)
    engine.clock.skip_round()
    if not np.isfinite(loss := float(np.asarray(statistics)[0, 0])):
        raise diverged(engine.clock.steps)
    return loss


def _stacks(engine: Engine, given: Any, count: int) -> Percept:
    """[count, history, ...] as a replay would give them, with the newest frames' masks."""
    system, layout, history = engine.system, engine.system.layout, engine.settings.history
    depth = 1 if engine.settings.stacked and system.front is None else history
    lead = (count, depth) if depth > 1 else (count,)
    percept = layout.empty(count * depth)
    if system.front is not None and (features := _as_features(engine, given, lead)) is not None:
        return Percept(Observation(features.reshape(count, depth, -1), ()), percept.mask[:count])
    if system.front is not None and system.front.remembers:
        raise UsageError("This encoder sees several frames: give `learn` what `features` returns.")

    def flatten(part: Any) -> Tensor:
        array = np.asarray(part)
        if array.shape[: len(lead)] != lead:
            axes = "transitions, then the history" if depth > 1 else "transitions"
            raise UsageError(f"Observations must lead with {lead}, the {axes}, not {array.shape}.")
        return array.reshape(count * depth, *array.shape[len(lead) :])

    flat = jax.tree.map(flatten, given, is_leaf=lambda node: isinstance(node, list))
    layout.write(percept, None, flat, None)
    layout.check(percept, engine.clock.steps)
    row, watch = system.blank_row(percept.observation), system.watch(len(percept.mask), False)
    prepared = jax.device_get(engine.programs.prepare(engine.frozen, watch, row))

    def stack(frames: Tensor) -> Tensor:
        frames = frames.reshape(count, depth * frames.shape[1], *frames.shape[2:])
        return np.broadcast_to(frames, (count, history, *frames.shape[2:]))

    return Percept(jax.tree.map(stack, prepared), percept.mask[depth - 1 :: depth])


def _as_features(engine: Engine, given: Any, lead: tuple[int, ...]) -> Tensor:
    """`given` if it has the shape of what `Agent.features` returns, else None."""
    shape = engine.system.inputs.stored().vector.shape
    if not isinstance(given, list | np.ndarray | jax.Array) or np.shape(given) != (*lead, *shape):
        return None
    if engine.system.layout.space.shape == shape:
        raise UsageError("`learn` cannot tell these features from observations of equal shape.")
    features = np.asarray(given, np.float32)
    if not np.isfinite(features).all():
        raise EnvError(f"The minibatch has the feature {features[~np.isfinite(features)][0]}.")
    return features
