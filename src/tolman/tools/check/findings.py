"""What a survey shows to be wrong with an environment, and what to do about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tolman.settings.regimes import AgentSettings
from tolman.tools.check.survey import Survey
from tolman.tools.diagnosis import Finding

_LARGE, _SMALL = 1e3, 1e-3
_FEWEST_STEPS = 100  # before what was never seen means anything
_SLOW = 2e-3  # seconds a step


def find_troubles(survey: Survey, settings: AgentSettings) -> list[Finding]:
    found = [*_spaces(survey), *_scales(survey, settings), *_rewards(survey, settings)]
    if survey.layout.goal_pairs and not settings.relabellings:
        text = "The observation has goals, but this run has no hindsight replay. That needs the "
        text += "environment's `compute_reward`, and the preset `dqn` or `sac`."
        found.append(Finding("goals without hindsight", text))
    if survey.witness is not None and survey.witness.reuses:
        text = "Successive observations share their memory. Tolman copies them, but a wrapper or a "
        found.append(Finding("reused arrays", text + "list that keeps one sees it change."))
    if not survey.follows_seed:
        text = "The same seed and actions gave another episode, so runs cannot be repeated. Call "
        text += "`super().reset(seed=seed)`, and draw from `self.np_random`."
        found.append(Finding("seed ignored", text))
    if not survey.lengths and survey.may_be_endless:
        text = f"No episode ended in {survey.steps:,} random steps, so there may be no returns to "
        text += "follow. If they have no end, add a time limit, or set max_episode_steps."
        found.append(Finding("endless episodes", text))
    if (step_seconds := survey.step_seconds) > _SLOW:
        text = f"A step takes {step_seconds * 1e3:,.1f} ms, which will be most of the training "
        text += "time. Its copies are spread over your cores; --workers N reaches other machines."
        found.append(Finding("slow step", text))
    checker = "PettingZoo's checker" if survey.layout.is_team else "Gymnasium's checker"
    for text in survey.complaints():
        if survey.follows_seed or not any(w in text.lower() for w in ("seed", "determinis")):
            found.append(Finding(checker, text))
    return found


def _spaces(survey: Survey) -> Iterator[Finding]:
    stray = survey.witness and survey.witness.stray
    for index, (field, space) in enumerate(survey.layout.leaves):
        box: Any = space
        if not hasattr(box, "low") or field.kind == "entities":
            continue
        if stray is not None:
            value = np.asarray(survey.layout.split(stray)[index])
            if not np.can_cast(value.dtype, box.dtype):
                text = f"{field.name} is {value.dtype}, but its space says {box.dtype}."
                loss = " Its fractions are lost." * (value.dtype.kind == "f" != box.dtype.kind)
                yield Finding("outside the space", f"{text}{loss} Make the two agree.")
        if isinstance(field.place, int):
            (low, high), bounds = survey.brightness[field.place], (box.low.min(), box.high.max())
        else:
            seen = np.array(survey.vectors)[:, field.place]
            (low, high), bounds = (seen.min(0), seen.max(0)), (box.low.ravel(), box.high.ravel())
        with np.errstate(over="ignore"):
            least, most = (np.atleast_1d(bound).astype(np.float32) for bound in bounds)
        for entry in np.flatnonzero((low < least) | (high > most))[:1]:
            where = f"{field.name}[{entry}]" if least.size > 1 else field.name
            yield Finding(
                "outside the space",
                f"{where} ranges from {np.ravel(low)[entry]:.4g} to {np.ravel(high)[entry]:.4g}, "
                f"but its space allows {least[entry]:.4g} to {most[entry]:.4g}. Tolman does not "
                "clip it: correct the bounds or the values.",
            )


def _scales(survey: Survey, settings: AgentSettings) -> Iterator[Finding]:
    cure = "Tolman standardises it." if settings.normalize else "Set normalize=true."
    for field, _ in survey.layout.leaves:
        if field.kind != "real":
            continue
        seen = np.array(survey.vectors, float)[:, field.place]
        size, spread = np.abs(seen).max(0), seen.std(0)
        for entry in np.flatnonzero((size > 1e5 * spread) & (spread > 0))[:1]:
            text = f"{field.name}[{entry}] varies by {spread[entry]:.2g} about {size[entry]:.6g}, "
            yield Finding("bad scale", text + "which float32 hardly resolves. Subtract the offset.")
        for entry in np.flatnonzero((size > _LARGE) | ((size < _SMALL) & (spread > 0)))[:1]:
            text = f"{field.name}[{entry}] is of size {size[entry]:.2g}, far from 1. {cure}"
            yield Finding("bad scale", text)
    is_blind = all(low == high for low, high in survey.brightness)
    if survey.steps >= _FEWEST_STEPS and is_blind and not np.ptp(survey.vectors, 0).any():
        yield Finding(
            "constant observation", "It never changed, so the agent has nothing to go by."
        )


def _rewards(survey: Survey, settings: AgentSettings) -> Iterator[Finding]:
    rewards = np.array(survey.rewards)
    size, steps = np.abs(rewards).max(), f"{survey.steps:,} random steps"
    if settings.relabellings and not np.ptp(rewards):
        return  # hindsight needs no success by chance
    if not size:
        text = f"Every reward was 0 in {steps}. An agent learns nothing before it stumbles on one: "
        yield Finding("no reward", text + "reward progress too, or try novelty=true.")
    elif not np.ptp(rewards) and len(set(survey.lengths)) < 2:
        text = f"Every reward was {rewards[0]:.4g} in {steps}, and "
        if survey.time_outs:
            text += "every episode ran out of time. If there is a goal, random play seldom reaches "
            text += "it, and learning starts only once the agent has. novelty=true may help."
        else:
            text += "no episode was longer than another, so no action looks better than any other."
        yield Finding("constant reward", text)
    if size > _LARGE:
        is_scaled = settings.normalize_rewards or settings.reward_clip != "none"
        cure = "Tolman rescales them" if is_scaled else "Set normalize_rewards=true"
        text = f"Rewards reach {size:.3g}. {cure}, but a few huge ones drown the rest."
        yield Finding("huge rewards", text)
