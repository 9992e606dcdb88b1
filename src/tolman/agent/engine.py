"""Owns an agent's learner, memory and clock, and runs the compiled programs on them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tolman.agent import pretraining
from tolman.agent.blueprint import Blueprint
from tolman.agent.clock import Clock
from tolman.agent.programs import programs_for
from tolman.agent.system import accumulate
from tolman.algorithms.base import Learner
from tolman.envs.team import Team
from tolman.errors import SettingError
from tolman.experience import Tensor
from tolman.machine import free_memory
from tolman.maths import randomness
from tolman.maths.packing import Packed
from tolman.memory import pieces
from tolman.memory.ring import Ledger, Memory, Ring
from tolman.settings.families import ReplaySettings
from tolman.storage.checkpoint import Stored

_SHARE_OF_ACCELERATOR = 0.75  # the rest is for the network and its activations


class Engine:
    def __init__(self, blueprint: Blueprint, stored_bytes: float = math.inf) -> None:
        self.blueprint, self.settings = blueprint, blueprint.settings
        self.programs = programs_for(blueprint, stored_bytes)
        self.system = self.programs.system
        self.clock = Clock(self.settings)
        self.learner: Packed
        self.set_learner(self.system.algorithm.init(np.random.default_rng([blueprint.seed, 0])))
        front, plan = self.system.front, blueprint.front
        self.frozen = jax.device_put(front.arrays(plan.tensors)) if front and plan else None
        self.saved_frozen: Stored | None = None  # the file that holds those arrays
        self.memory: Memory | None = None  # made on first use, in as many lanes as that needs
        self.memory_host: Any = None  # the CPU, if the memory does not fit beside the learner
        self.saved_pieces: dict[tuple[range, int], Stored] = {}  # by `pieces.spans`
        self.has_met_mask = False  # then it has learnt nothing about illegal actions
        self._unreported: Tensor = None  # the statistics of a round that `act` had to run

    def for_team(self, team: Team | None) -> "Engine":
        """This engine if the team is its own; else one that shares its learner, with no memory."""
        if team == self.blueprint.team:
            return self
        engine = Engine(replace(self.blueprint, team=team))
        engine.learner, engine.clock.steps = self.learner, self.clock.steps
        engine.has_met_mask = self.has_met_mask
        engine.clock.wait_for_warmup()
        return engine

    def get_learner(self) -> Learner:
        """A copy on the host."""
        return self.programs.learner.unpack(jax.tree.map(np.array, self.learner))

    def set_learner(self, learner: Learner) -> None:
        self.learner = to_device(self.programs.learner.pack(learner))

    def pretrain(self) -> None:
        """Gives the networks and their targets the weights that `pretrained` names."""
        learner = self.get_learner()
        for name, network in self.system.algorithm.networks.items():
            model = learner.models[name]
            pretraining.pretrain(network.packing.unpack(model.weights), self.settings)
            learner.models[name] = model._replace(target=model.target and model.weights)
        self.set_learner(learner)

    def check_room(self, ring: Ring) -> Any:
        """Raises unless `ring` fits. Gives the CPU device if it has to stay there, else None."""
        room = accelerator_room()
        if room is not None and ring.nbytes <= room:
            return None
        free = free_memory()
        if ring.nbytes > free:
            smaller = ", or shrink images with frame_size" if self.system.layout.has_images else ""
            name = "train_every" if self.system.is_on_policy else "replay_size"
            size = getattr(self.settings, name)
            raise SettingError(
                f"{name}={size:,} needs {ring.nbytes / 1e9:,.1f} GB of memory, but "
                f"{free / 1e9:.1f} GB are free. Use at most "
                f"{int(0.8 * size * free / ring.nbytes):,}{smaller}."
            )
        return None if room is None else jax.devices("cpu")[-1]

    def check_batch(self, ring: Ring) -> None:
        """Raises if a batch's windows and dense activations alone would not fit."""
        if isinstance(settings := self.settings, ReplaySettings):
            rows = settings.history + settings.n_step
            needed = settings.batch_size * (rows * ring.packing.nbytes + 4 * sum(settings.hidden))
            if needed > (free := max(free_memory(), accelerator_room() or 0)):
                raise SettingError(
                    f"batch_size={settings.batch_size:,} needs at least {needed / 1e9:,.1f} GB of "
                    f"memory, but {free / 1e9:.1f} GB are free."
                )

    def install(self, ring: Ring, make: Callable[[], Memory]) -> None:
        """Makes the memory, where it fits."""
        host = self.check_room(ring)
        with jax.default_device(host):
            memory = make()
        self.memory = memory if host is None else jax.device_put(memory, host)
        self.memory_host, self.saved_pieces = host, {}

    def use_lanes(self, lanes: int) -> None:
        memory, ring = self.memory, self.system.ring(lanes)
        if memory is not None and memory.ledger.lanes == lanes:
            return
        if memory is None or self.system.is_on_policy:
            self.install(ring, ring.init)
        else:
            old = self.system.ring(memory.ledger.lanes)
            self.install(ring, lambda: pieces.relane(old, memory, ring))

    def act(self, actor: Packed, arrival: Packed, recording: bool) -> tuple[Packed, Tensor]:
        learns_first = self.system.is_on_policy and self.clock.steps >= self.clock.next_round
        if recording and self.memory_host is None and not learns_first:
            arguments = self.learner, self.frozen, actor, self.memory, arrival, True
            _, actor, choice = self.programs.act(*arguments, keep=self._keep_memory)
            return actor, np.asarray(choice)
        if recording:
            self.record(actor, arrival)
            self._unreported = self.learn() if learns_first else None
        _, actor, choice = self.programs.act(
            self.learner, self.frozen, actor, None, arrival, recording
        )
        return actor, np.asarray(choice)

    def record(self, actor: Packed, arrival: Packed) -> Tensor:
        """Gives what each episode has earned from a predictor; None without one."""
        # The call may outlive this one, and the caller will write to these arrays again.
        copied = Packed(tuple(array.copy() for array in arrival.arrays))
        actor = actor if self.memory_host is None else jax.device_get(actor)
        arguments = self.frozen, self.memory, actor, copied
        return self.programs.record(*arguments, keep=self._keep_memory)[1]

    def learn(self) -> Tensor:
        """Starts the updates that are due, and gives their statistics."""
        clock = self.clock
        if self.memory is None or not (rounds := clock.take_rounds()):
            earlier, self._unreported = self._unreported, None
            return self.system.no_statistics if earlier is None else earlier
        plan = np.array([rounds, clock.learning_rate, clock.importance_exponent], np.float32)
        if self.memory_host is not None:
            return self._learn_across_devices(*self.memory, plan)
        rows, ledger = self.memory

        def keep(result: tuple[Packed, Ledger, Tensor]) -> None:
            self.learner, self.memory = result[0], Memory(rows, result[1])

        return self.programs.learn(self.learner, rows, ledger, plan, keep=keep)[2]

    def update(self, batch: Any, learning_rate: Tensor, ends_round: bool) -> tuple[Tensor, ...]:
        """One update on a batch from elsewhere. Gives the next key, the errors and statistics."""

        def keep(result: tuple[Any, ...]) -> None:
            self.learner = result[0]

        result = self.programs.update(self.learner, batch, learning_rate, ends_round, keep=keep)
        return tuple(result[1:])

    def inspect(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The network's outputs and activations on a few batches from memory. Changes nothing."""
        seen = []
        count = 1 if self.system.is_on_policy else max(1, min(256 // self.settings.batch_size, 8))
        for index in range(count):
            key = randomness.make_key(self.clock.steps, index)
            batch, _ = self.programs.draw(self.memory, key, np.float32(0))
            seen.append(self.programs.inspect(self.learner, jax.device_get(batch)))
        outputs, activations = jax.tree.map(lambda *parts: np.concatenate(parts), *seen)
        return outputs, activations

    def _keep_memory(self, result: tuple[Any, ...]) -> None:
        self.memory = result[0]

    def _learn_across_devices(self, rows: Packed, ledger: Ledger, plan: Tensor) -> Tensor:
        def keep(settled: Ledger) -> None:
            self.memory = Memory(rows, settled)

        programs, updates = self.programs, self.system.updates
        totals: Tensor = self.system.no_statistics
        key = self.programs.learner.unpack(self.learner).key
        for update in range(int(plan[0]) * updates):
            batch, receipt = jax.device_get(programs.draw(self.memory, np.array(key), plan[2]))
            key, errors, new = self.update(batch, plan[1], (update + 1) % updates == 0)
            ledger = programs.settle(ledger, receipt, np.array(errors), batch.weight, keep=keep)
            totals = accumulate(totals, new)
        return totals


def accelerator_room() -> int | None:
    """The bytes that a replay may take on the default device; None if that is the CPU."""
    statistics = jax.devices()[0].memory_stats()
    if not statistics or "bytes_limit" not in statistics:
        return None
    return int(_SHARE_OF_ACCELERATOR * (statistics["bytes_limit"] - statistics["bytes_in_use"]))


def to_device(packed: Packed) -> Packed:
    return Packed(tuple(jax.device_put(array.copy()) for array in packed.arrays))
