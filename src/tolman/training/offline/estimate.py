"""What held-out episodes can tell of a policy that has never been run."""

from typing import Any

import jax
import numpy as np

from tolman.agent.collector import Collector
from tolman.agent.filling import with_data
from tolman.agent.runtime import Runtime
from tolman.algorithms.base import PolicyInput
from tolman.data.episodes import Episodes
from tolman.experience import Percept
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.trees import take

_HELD_OUT, _MOST_EPISODES, _COMPARED_STEPS = 0.1, 256, 4096
_BATCH_SIZE = 256
_CAVEAT = (
    "This is no measurement. It cannot show what happens in states that the data lacks, and it is "
    "least sure where the policy strays most. Try the policy before you rely on it."
)


def split(episodes: Episodes) -> tuple[Episodes, Episodes]:
    """Those to learn from, and those that are held out. No seed changes them."""
    spans = episodes.spans
    count = min(int(_HELD_OUT * len(spans)), _MOST_EPISODES)
    held = set(np.random.default_rng(0).permutation(len(spans))[:count].tolist())
    kept = [span for place, span in enumerate(spans) if place not in held]
    return episodes._replace(spans=kept), episodes._replace(spans=[spans[n] for n in sorted(held)])


def estimate(runtime: Runtime, held_out: Episodes) -> dict[str, Any]:
    """A line of the log."""
    found = {"kind": "estimate", "step": runtime.clock.steps, "episodes": len(held_out.spans)}
    if getattr(runtime.settings, "fitted_q", False):
        starts = take(held_out.rows, np.array([span.start for span in held_out.spans]))
        values = Collector(runtime, len(held_out.spans), (0,)).values(Percept(*starts[:2]))
        found |= {"value": float(values.mean()), "data_return": float(held_out.returns().mean())}
        found["data_value"] = float(held_out.returns(runtime.settings.gamma).mean())
    return found | _deviation(runtime, held_out)


def _deviation(runtime: Runtime, held_out: Episodes) -> dict[str, float]:
    if runtime.settings.recurrent:
        return {}
    plain = runtime.with_settings(replay_size=1, batch_size=_BATCH_SIZE)
    judge, core, packing = with_data(plain, held_out, 1), runtime.core, runtime.jitted.state
    greedy = jit(
        lambda state, inputs: core.algorithm.act(packing.unpack(state), inputs, None).action
    )
    pairs = []
    for number in range(_COMPARED_STEPS // _BATCH_SIZE):
        batch, _ = judge.sample(randomness.make_key(number))
        own = jax.device_get(greedy(judge.state, PolicyInput(batch.obs, batch.mask, None)))
        pairs.append(take((own, batch.action), batch.weight > 0))
    own, logged = jax.tree.map(lambda *parts: np.concatenate(parts), *pairs)
    found = {}
    if own.discrete.size:
        found["other_choices"] = float((own.discrete != logged.discrete).any(1).mean())
    if own.continuous.size:
        gaps = (own.continuous.clip(-1, 1) - logged.continuous) / 2
        found["action_distance"] = float(np.sqrt(np.square(gaps).mean()))
    return found


def in_words(line: dict[str, Any], gamma: float) -> str:
    words = [f"On {line['episodes']} held-out episodes:"]
    if "value" in line:
        words.append(
            f"The policy's return, discounted by {gamma:g}, is estimated at {line['value']:.4g}. "
            f"The data's own is {line['data_value']:.4g} ({line['data_return']:.4g} undiscounted)."
        )
    if "other_choices" in line:
        words.append(f"It chooses otherwise than the data at {line['other_choices']:.0%} of steps.")
    if "action_distance" in line:
        words.append(
            f"Its actions are {line['action_distance']:.0%} of their range from the data's."
        )
    return " ".join([*words, _CAVEAT])
