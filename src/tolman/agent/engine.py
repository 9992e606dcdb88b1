"""Owns an agent's learner, memory and clock, and runs the compiled programs on them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from tolman.agent.blueprint import Blueprint
from tolman.agent.clock import Clock
from tolman.agent.programs import programs_for
from tolman.agent.system import NO_STATISTICS, accumulate
from tolman.algorithms.q_learning import Learner
from tolman.errors import SettingError
from tolman.experience import Tensor
from tolman.maths import randomness
from tolman.maths.packing import Packed
from tolman.memory import pieces
from tolman.memory.replay import Memory, Replay

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_SHARE_OF_ACCELERATOR = 0.75  # the rest is for the network and its activations


class Engine:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.settings = blueprint, blueprint.settings
        self.programs = programs_for(blueprint)
        self.system = self.programs.system
        self.clock = Clock(self.settings)
        self.learner: Packed
        self.set_learner(self.system.algorithm.init(np.random.default_rng([blueprint.seed, 0])))
        self.memory: Memory | None = None  # made on first use, in as many lanes as that needs
        self.memory_host: Any = None  # the CPU, if the memory does not fit beside the learner
        self.saved_pieces: dict[tuple[range, int], str] = {}  # files, by `pieces.spans`

    def get_learner(self) -> Learner:
        """A copy on the host."""
        return self.programs.learner.unpack(jax.tree.map(np.array, self.learner))

    def set_learner(self, learner: Learner) -> None:
        self.learner = to_device(self.programs.learner.pack(learner))

    def check_room(self, replay: Replay) -> Any:
        """Raises unless `replay` fits. Gives the CPU device if it has to stay there, else None."""
        room = accelerator_room()
        if room is not None and replay.nbytes <= room:
            return None
        free = free_memory()
        if replay.nbytes > free:
            fits = int(0.8 * free / replay.packing.nbytes)
            smaller = ", or shrink images with frame_size" if self.system.layout.has_images else ""
            raise SettingError(
                f"replay_size={self.settings.replay_size:,} needs {replay.nbytes / 1e9:,.1f} GB of "
                f"memory, but {free / 1e9:.1f} GB are free. Use at most {fits:,}{smaller}."
            )
        return None if room is None else jax.devices("cpu")[-1]

    def install(self, replay: Replay, make: Callable[[], Memory]) -> None:
        """Makes the memory, where it fits."""
        host = self.check_room(replay)
        with jax.default_device(host):
            memory = make()
        self.memory = memory if host is None else jax.device_put(memory, host)
        self.memory_host, self.saved_pieces = host, {}

    def use_lanes(self, lanes: int) -> None:
        memory, replay = self.memory, self.system.replay(lanes)
        if memory is None:
            self.install(replay, replay.init)
        elif memory.ledger.lanes != lanes:
            old = self.system.replay(memory.ledger.lanes)
            self.install(replay, lambda: pieces.relane(old, memory, replay))

    def act(self, actor: Packed, arrival: Packed, recording: bool) -> tuple[Packed, Tensor]:
        if recording and self.memory_host is None:
            actor, self.memory, choice = self.programs.act(
                self.learner, actor, self.memory, arrival, True
            )
        else:
            actor, _, choice = self.programs.act(self.learner, actor, None, arrival, recording)
            if recording:
                self.record(arrival)
        return actor, np.asarray(choice)

    def record(self, arrival: Packed) -> None:
        # The call may outlive this one, and the caller will write to these arrays again.
        copied = Packed(tuple(array.copy() for array in arrival.arrays))
        self.memory = self.programs.record(self.memory, copied)

    def learn(self) -> tuple[int, Tensor]:
        """Starts the updates that are due. Gives their number and their statistics."""
        clock = self.clock
        if self.memory is None or not (rounds := clock.take_rounds()):
            return 0, NO_STATISTICS
        plan = np.array([rounds, clock.learning_rate, clock.importance_exponent], np.float32)
        if self.memory_host is not None:
            return rounds * self.settings.updates, self._learn_across_devices(self.memory, plan)
        rows, ledger = self.memory
        self.learner, ledger, statistics = self.programs.learn(self.learner, rows, ledger, plan)
        self.memory = Memory(rows, ledger)
        return rounds * self.settings.updates, statistics

    def inspect(self) -> dict[str, Any]:
        """The network's outputs and activations on a few batches from memory. Changes nothing."""
        seen = []
        for index in range(max(1, min(256 // self.settings.batch_size, 8))):
            key = randomness.make_key(self.clock.steps, index)
            batch, _ = self.programs.draw(self.memory, key, np.float32(0))
            seen.append(self.programs.inspect(self.learner, jax.device_get(batch)))
        joined: dict[str, Any] = jax.tree.map(lambda *parts: np.concatenate(parts), *seen)
        return joined

    def _learn_across_devices(self, memory: Memory, plan: Tensor) -> Tensor:
        programs, totals = self.programs, NO_STATISTICS
        key = self.programs.learner.unpack(self.learner).key
        for update in range(int(plan[0]) * self.settings.updates):
            batch, places = jax.device_get(programs.draw(memory, np.array(key), plan[2]))
            ends_round = (update + 1) % self.settings.updates == 0
            self.learner, key, errors, new = programs.update(
                self.learner, batch, plan[1], ends_round
            )
            ledger = programs.reprioritize(memory.ledger, places, np.array(errors), batch.weight)
            self.memory = memory = Memory(memory.rows, ledger)
            totals = accumulate(totals, new)
        return totals


def free_memory() -> int:
    """In bytes. Inside a container psutil sees the host, so the container's limit counts too."""
    free: int = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - int(psutil.Process().memory_info().rss))
    return free


def accelerator_room() -> int | None:
    """The bytes that a replay may take on the default device; None if that is the CPU."""
    statistics = jax.devices()[0].memory_stats()
    if not statistics or "bytes_limit" not in statistics:
        return None
    return int(_SHARE_OF_ACCELERATOR * (statistics["bytes_limit"] - statistics["bytes_in_use"]))


def to_device(packed: Packed) -> Packed:
    return Packed(tuple(jax.device_put(array.copy()) for array in packed.arrays))
