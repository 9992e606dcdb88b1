"""A frozen encoder in front of an agent, which then sees and stores only one vector.

That vector holds the fields that the encoder does not take, images flattened, then its features.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError, SpaceError
from tolman.experience import Controls, Field, Observation, Row, Tensor
from tolman.maths.trees import MisfitError, by_name, from_names
from tolman.networks.encoder import Encoder, UserNetwork
from tolman.networks.frames import Frames
from tolman.networks.inputs import Inputs, Normalizer
from tolman.networks.predictor import Predictor, is_cut
from tolman.networks.ration import RationError, rationed
from tolman.settings.schema import Settings


class Port(NamedTuple):
    """A field that an encoder takes."""

    name: str
    kind: str
    shape: tuple[int, ...]
    categories: tuple[int, ...]

    @staticmethod
    def of(given: Field) -> "Port":
        return Port(given.name, given.kind, given.shape, given.categories)


@dataclass(frozen=True)
class FrontPlan:
    settings: Settings  # of its frames and layers
    ports: tuple[Port, ...]
    tensors: Mapping[str, Tensor] | None = field(repr=False)  # None: the user's module has them
    custom: UserNetwork | None = None
    predictor_size: int = 0


class Frozen(NamedTuple):
    """A front's arrays."""

    encoder: Encoder
    normalizer: Normalizer
    predictor: Predictor | None


class Watch(NamedTuple):
    """What a front remembers of B copies between steps."""

    past: Observation | None
    carry: Tensor  # the predictor's [B, K]
    earned: Tensor  # float32 [B]: the predictor's rewards so far in the episode


class Front:
    def __init__(self, fields: Any, controls: Controls, plan: FrontPlan, own: Settings) -> None:
        """`fields` is the observation's tree of `Field`, and `own` are the agent's settings."""
        self._taken, rest = _match(plan.ports, jax.tree.leaves(fields))
        self._kept = [each for each in rest if each.kind != "image"]
        self._flattened = [Frames(each, own) for each in rest if each.kind == "image"]
        # Of the emulator's stack, an encoder of single pictures takes the newest.
        self._depth = plan.settings.history if plan.settings.stacked else 0
        taken = [
            replace(each, shape=(self._depth, *each.shape[1:])) if self._is_stack(each) else each
            for each in self._taken
        ]
        self._inputs = Inputs(_placed(taken), controls, plan.settings)
        rng, self._size = np.random.default_rng(0), plan.predictor_size
        with _fitting(), rationed(sum(array.nbytes for array in (plan.tensors or {}).values())):
            encoder = Encoder(self._inputs, plan.settings, plan.custom, rng)
            predictor = Predictor.fresh(encoder.width, self._size, rng) if self._size else None
        self.width = encoder.width
        whole = Frozen(encoder, self._inputs.init(), predictor)
        self._example, self._static = eqx.partition(whole, eqx.is_inexact_array)
        sizes = [(frames.field.name, math.prod(frames.shape)) for frames in self._flattened]
        reals = [Field(name, "real", (n,), 0) for name, n in [*sizes, ("features", self.width)]]
        self.fields = _placed([*self._kept, *reals])
        """What the agent sees."""

    @property
    def remembers(self) -> bool:
        """Whether its features depend on more than the latest observation."""
        return any(array.size for array in jax.tree.leaves(self._inputs.blank_past(1)))

    def arrays(self, tensors: Mapping[str, Tensor] | None) -> Frozen:
        """Those of `tensors` that it needs; without any, those that it was made with."""
        own = by_name(self._example)
        needed = {k: a for k, a in (tensors or own).items() if k in own or ".custom" in k}
        with _fitting():
            frozen: Frozen = from_names(self._example, needed)
        return frozen

    def watch(self, copies: int, *, rewarding: bool) -> Watch:
        past = self._inputs.blank_past(copies)
        if not (rewarding and self._size):
            return Watch(past, None, None)
        carry = np.zeros((copies, 2 * self._size), np.float32)
        return Watch(past, carry, np.zeros(copies, np.float32))

    def encode(self, frozen: Frozen, watch: Watch, row: Row) -> tuple[Watch, Array]:
        """The features [B, width] at `row` [B]."""
        images = tuple(
            row.observation.images[each.place][:, -self._depth * self._is_stack(each) :]
            for each in self._taken
            if isinstance(each.place, int)
        )
        taken = Observation(_columns(row.observation, self._taken), images)
        stacks = self._inputs.look(watch.past, row._replace(observation=taken))
        encoder = eqx.combine(frozen.encoder, self._static.encoder)
        features = encoder(self._inputs(frozen.normalizer, stacks)).x.T.astype(np.float32)
        return watch._replace(past=self._inputs.past_of(stacks)), features

    def __call__(self, frozen: Frozen, watch: Watch, row: Row) -> tuple[Watch, Row]:
        """`row` [B] as the agent sees it. A predictor rewards the steps that the game does not."""
        watch, features = self.encode(frozen, watch, row)
        parts = [_columns(row.observation, self._kept)]
        for frames in self._flattened:
            low, high = frames.field.bounds
            assert isinstance(frames.field.place, int)
            image = frames(row.observation.images[frames.field.place])[:, -1].astype(np.float32)
            parts.append((image.reshape(len(image), -1) - low) / (high - low))
        row = row._replace(observation=Observation(jnp.concatenate([*parts, features], 1), ()))
        if frozen.predictor is None or watch.carry is None:
            return watch, row
        cut = is_cut(row.first, row.reward)
        errors, carry = frozen.predictor.errors(features[None], cut[None], watch.carry)
        bonus = jnp.where(cut, 0, jnp.sign(frozen.predictor.threshold - errors[0]))
        earned = jnp.where(row.first, 0, watch.earned) + bonus
        return Watch(watch.past, carry, earned), row._replace(reward=row.reward + bonus)

    def _is_stack(self, given: Field) -> bool:
        return bool(self._depth) and given.kind == "image"


@contextmanager
def _fitting() -> Iterator[None]:
    try:
        yield
    except (MisfitError, RationError) as error:
        raise SettingError(f"The encoder's stored weights do not fit it: {error}.") from None


def _match(ports: Sequence[Port], fields: list[Field]) -> tuple[list[Field], list[Field]]:
    """The field for each port, by its name if that fits, and the fields that are left."""
    taken, rest = [], list(fields)
    for port in ports:
        fitting = [each for each in rest if Port.of(each)[1:] == port[1:]]
        if not fitting:
            given = ", ".join(f"{each.name} ({each.kind} {list(each.shape)})" for each in fields)
            raise SpaceError(
                f"The encoder takes {port.name} ({port.kind} {list(port.shape)}), but this "
                f"environment has {given}."
            )
        taken.append(min(fitting, key=lambda each: each.name != port.name))
        rest.remove(taken[-1])
    return taken, rest


def _placed(fields: list[Field]) -> Any:
    """The fields of an observation that holds only these: one, or a tuple."""
    placed, width, images = [], 0, 0
    for each in fields:
        if each.kind == "image":
            placed.append(replace(each, place=images))
            images += 1
        else:
            placed.append(replace(each, place=slice(width, width := width + math.prod(each.shape))))
    return placed[0] if len(placed) == 1 else tuple(placed)


def _columns(observation: Observation, fields: list[Field]) -> Array:
    parts = [observation.vector[:, each.place] for each in fields if each.kind != "image"]
    return jnp.concatenate([observation.vector[:, :0], *parts], 1)
