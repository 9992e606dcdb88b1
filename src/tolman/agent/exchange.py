"""The compiled steps of learning that is split between workers and one learner."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.programs import Programs
from tolman.algorithms.base import Learner
from tolman.algorithms.policy_gradient import Course, PolicyGradient
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.packing import Packed, Packing
from tolman.memory.ring import Ledger, Memory


class Exchange:
    def __init__(self, programs: Programs) -> None:
        self._system, self._learner = programs.system, programs.learner
        self.policy_packing = Packing(_policy_of(self._learner.unpack(self._learner.zeros())))
        # On a worker
        self.adopt = jit(self._adopt, donate_argnums=0)
        self.judge = jit(self._judge, donate_argnums=0)
        self.gradient = jit(self._gradient)
        # On the learner
        self.policy = jit(self._policy)
        self.store = jit(self._store, donate_argnums=0)
        self.apply = jit(self._apply, donate_argnums=0)

    @property
    def _algorithm(self) -> PolicyGradient:
        assert isinstance(self._system.algorithm, PolicyGradient)
        return self._system.algorithm

    def _policy(self, learner: Packed) -> Packed:
        return self.policy_packing.pack(_policy_of(self._learner.unpack(learner)))

    def _adopt(self, learner: Packed, policy: Packed) -> Packed:
        own, new = self._learner.unpack(learner), self.policy_packing.unpack(policy)
        models = {
            name: own.models[name]._replace(weights=new.models[name].weights) for name in own.models
        }
        return self._learner.pack(new._replace(models=models, key=own.key))

    def _store(self, memory: Memory, rows: Packed, counts: Array, first_lane: Array) -> Memory:
        """Appends `counts` [L] of `rows` [T, L] to the L lanes from `first_lane` on."""
        ring = self._system.ring(memory.ledger.lanes)
        lane = first_lane + np.arange(len(counts), dtype=np.int32)

        def add(index: Array, memory: Memory) -> Memory:
            row = ring.packing.unpack(jax.tree.map(lambda a: a[index], rows))
            return ring.add(memory, row, index < counts, lane)

        stored: Memory = jax.lax.fori_loop(0, counts.max(), add, memory)
        return stored

    def _judge(self, learner: Packed, memory: Memory) -> tuple[Packed, Ledger, Course, Learner]:
        """Also gives the learner without its networks, which leaves its running statistics."""
        state, ring = self._learner.unpack(learner), self._system.ring(memory.ledger.lanes)
        rollout, receipt = self._system.draw(ring, memory, state.key, jnp.zeros(()))
        judged, course = self._algorithm.prepare(state, rollout)
        judged = judged._replace(key=randomness.advance(state.key))
        ledger = ring.settle(memory.ledger, receipt, rollout.weight, rollout.weight)
        return self._learner.pack(judged), ledger, course, judged._replace(models={})

    def _gradient(self, learner: Packed, course: Course, index: Array) -> tuple[Packed, Array]:
        return self._algorithm.gradient(self._learner.unpack(learner), course.part(index))

    def _apply(
        self, learner: Packed, gradient: Packed, judged: Learner | None, plan: Array
    ) -> Packed:
        """`plan` holds the learning rate, and the weight of `judged`."""
        state = self._learner.unpack(learner)
        if judged is not None:
            state = self._algorithm.blend(state, judged, plan[1])
        return self._learner.pack(self._algorithm.apply(state, gradient, plan[0]))


def _policy_of(learner: Learner) -> Learner:
    """What acting and a gradient need: no target, and no state of the optimiser."""
    nothing: Any = None
    models = {
        name: model._replace(target=None, optimizer=nothing, gradient=nothing)
        for name, model in learner.models.items()
    }
    return learner._replace(models=models)
