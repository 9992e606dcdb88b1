"""The system's functions, compiled for the host to call.

Their arguments are packed, because for a small network a call costs more by the array than by
the arithmetic.
"""

import json
import math
from collections import OrderedDict
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.blueprint import Blueprint
from tolman.agent.fronts import describe_front
from tolman.agent.system import Actor, System
from tolman.algorithms.base import Learner, Proposal
from tolman.envs.descriptions import describe
from tolman.errors import SettingError
from tolman.experience import Observation, Row, Tensor
from tolman.machine import free_memory
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.donation import Donating
from tolman.maths.packing import Packed, Packing
from tolman.maths.trees import select
from tolman.memory.ring import Ledger, Memory
from tolman.networks.front import Frozen, Watch
from tolman.networks.ration import RationError, rationed
from tolman.process import size_thread_pool

_KEPT_PROGRAMS = 16
_COPIES_OF_WEIGHTS = 10  # with targets, gradients and moments, on the host and in JAX
_HOST_SETTINGS = {  # those that no program reads
    *("warmup", "learning_rate", "learning_rate_end", "learning_rate_decay", "anneal_steps"),
    *("epsilon_start", "epsilon_end", "epsilon_steps"),
    *("num_envs", "max_episode_steps", "log_every", "eval_every", "eval_episodes"),
}


class Arrival(NamedTuple):
    """What the host sends for a step of B copies."""

    row: Row
    present: Tensor  # bool [B]: the copies for which the row is news
    epsilon: Tensor  # float32 [B]
    stored: Tensor  # bool [B]: the row was recorded ahead of its choice


class Programs:
    def __init__(self, blueprint: Blueprint, stored_bytes: float) -> None:
        self.system = system = _system_that_fits(blueprint, stored_bytes)
        weights = max(network.packing.nbytes for network in system.algorithm.networks.values()) // 4
        settings, layout = system.settings, system.layout
        batch = min(settings.batch_size, settings.train_every if system.is_on_policy else 2**62)
        size_thread_pool(weights, batch * layout.seats, layout.has_images)
        self.learner: Packing[Learner] = Packing(system.algorithm.init(np.random.default_rng(0)))
        row = system.blank_row(jax.tree.map(lambda a: a[0], system.layout.empty(1).observation))
        self.arrival = Packing(Arrival(row, np.False_, np.float32(0), np.False_), largest=1024)

        self.act = Donating(self._act, static_argnames="exploring", donate_argnums=3)
        self.record = Donating(self._record, donate_argnums=1)
        self.learn = Donating(self._learn, donate_argnums=(0, 2))
        self.values = jit(self._values)
        self.greedy = jit(self._greedy)
        self.prepare = jit(self._prepare)
        self.inspect = jit(self._inspect)
        # The parts of `learn`, for a replay that is on another device than the learner.
        self.draw = jit(self._draw)
        self.update = Donating(self._update, donate_argnums=0)
        self.settle = Donating(self._settle, donate_argnums=0)

    def actor_packing(self, copies: int, *, exploring: bool) -> Packing[Actor]:
        actor = self.system.actor(copies, randomness.make_key(0), exploring=exploring)
        return Packing(actor, largest=1024)

    def _act(
        self,
        learner: Packed,
        frozen: Frozen | None,
        actor: Packed,
        memory: Memory | None,
        sent: Packed,
        exploring: bool,
    ) -> tuple[Memory | None, Packed, Array]:
        """Records the arrival if given a memory. The result is a `Choice`, as columns."""
        system, (row, present, epsilon, stored) = self.system, self.arrival.unpack(sent)
        packing = self.actor_packing(len(present), exploring=exploring)
        before = packing.unpack(actor)
        watch, row = system.perceive(frozen, before.watch, row)
        before = before._replace(watch=select(present, watch, before.watch))
        after, choice = system.choose(
            self.learner.unpack(learner), before, row, present, epsilon, exploring=exploring
        )
        if memory is not None:
            memory = system.record(
                system.ring(len(present)), memory, before, row, present & ~stored
            )
        columns = [part.astype(np.float32) for part in choice]
        return memory, packing.pack(after), jnp.column_stack(columns)

    def _record(
        self, frozen: Frozen | None, memory: Memory, actor: Packed, sent: Packed
    ) -> tuple[Memory, Tensor]:
        """Also gives what each episode has earned from a predictor, if there is one."""
        system, (row, present, *_) = self.system, self.arrival.unpack(sent)
        state = self.actor_packing(len(present), exploring=True).unpack(actor)
        watch, row = system.perceive(frozen, state.watch, row)
        memory = system.record(system.ring(len(present)), memory, state, row, present)
        return memory, watch and watch.earned

    def _learn(
        self, learner: Packed, rows: Packed, ledger: Ledger, plan: Array
    ) -> tuple[Packed, Ledger, Array]:
        """`plan` holds the number of rounds, the learning rate and the importance exponent."""
        state, ledger, statistics = self.system.learn(
            self.system.ring(ledger.lanes),
            self.learner.unpack(learner),
            Memory(rows, ledger),
            plan[0].astype(np.int32),
            plan[1],
            plan[2],
        )
        return self.learner.pack(state), ledger, statistics

    def _prepare(self, frozen: Frozen | None, watch: Watch | None, row: Row) -> Observation:
        return self.system.inputs.prepare(self.system.perceive(frozen, watch, row)[1])

    def _values(self, learner: Packed, frozen: Frozen | None, actor: Actor, row: Row) -> Array:
        _, stacks, context = self.system.look(frozen, actor, row)
        return self.system.algorithm.values(self.learner.unpack(learner), stacks, context)

    def _greedy(self, learner: Packed, frozen: Frozen | None, actor: Actor, row: Row) -> Proposal:
        return self.system.greedy(self.learner.unpack(learner), frozen, actor, row)[1]

    def _inspect(self, learner: Packed, batch: Any) -> tuple[dict[str, Array], ...]:
        """Outputs and activations, each [N, ...]."""
        outputs, activations = self.system.algorithm.inspect(self.learner.unpack(learner), batch)
        return outputs, {name: values.T for name, values in activations.items()}

    def _draw(self, memory: Memory, key: Array, beta: Array) -> tuple[Any, Array]:
        return self.system.draw(self.system.ring(memory.ledger.lanes), memory, key, beta)

    def _update(
        self, learner: Packed, batch: Any, learning_rate: Array, ends_round: Array
    ) -> tuple[Packed, Array, Array, Array]:
        state, errors, totals = self.system.update(
            self.learner.unpack(learner), batch, learning_rate
        )
        ended = self.system.algorithm.end_round(state)
        state = jax.tree.map(partial(jnp.where, ends_round), ended, state)
        return self.learner.pack(state), state.key, errors, totals

    def _settle(self, ledger: Ledger, receipt: Array, errors: Array, weight: Array) -> Ledger:
        return self.system.ring(ledger.lanes).settle(ledger, receipt, errors, weight)


def _system_that_fits(blueprint: Blueprint, stored_bytes: float) -> System:
    free = free_memory()
    try:
        with rationed(min(free // _COPIES_OF_WEIGHTS, stored_bytes)):
            return System(blueprint)
    except RationError:
        if stored_bytes < free // _COPIES_OF_WEIGHTS:
            raise
        raise SettingError(
            f"The network needs more than the {free / 1e9:.1f} GB of memory that are free, which "
            f"hold about {free // _COPIES_OF_WEIGHTS // 4:,} weights in training. Make `hidden` "
            "narrower, or the observations smaller."
        ) from None


_recent: OrderedDict[str, Programs] = OrderedDict()


def programs_for(blueprint: Blueprint, stored_bytes: float = math.inf) -> Programs:
    """Agents that differ only in their seeds and schedules share their compiled code.

    Raises `RationError` if the weights would outgrow `stored_bytes`, the file that they come from.
    """
    front = blueprint.front
    if blueprint.network is not None or (front and front.custom is not None):
        return Programs(blueprint, stored_bytes)
    spaces = [describe(blueprint.observation_space), describe(blueprint.action_space)]
    settings = blueprint.settings.model_dump(exclude=_HOST_SETTINGS)
    others = blueprint.team and blueprint.team.size, front and describe_front(front, "")
    key = json.dumps([spaces, settings, others], default=str)
    _recent[key] = programs = _recent.pop(key, None) or Programs(blueprint, stored_bytes)
    if len(_recent) > _KEPT_PROGRAMS:
        _recent.popitem(last=False)
    return programs
