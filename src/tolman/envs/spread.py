"""Spreads a slow environment's copies over processes, with the same results as in one.

All the copies start here. If they prove slow, helpers make their own and replay the calls so far,
while the run goes on. They take over only if they give the same results all the way.
"""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import jax
import numpy as np

from tolman.envs.copies import fingerprint
from tolman.envs.helper import Helper, Opener, Reply
from tolman.envs.vector import Outcome, Seeds, Task, VectorEnvs, idle
from tolman.errors import EnvError
from tolman.experience import Action, copy_percept
from tolman.machine import free_memory
from tolman.maths.trees import take
from tolman.process import own_cores

_LEAST_SHARE_SECONDS = 4e-4  # of one step: with less to do, a helper costs more than it saves
_PATIENCE_SECONDS = 0.5  # of stepping, before helpers are started
_HELPER_BYTES = 2**29

Call = tuple[Any, ...]  # a method's name, and its arguments for all the environments


class SpreadEnvs(VectorEnvs):
    def __init__(
        self,
        local: VectorEnvs,
        limit: int,
        opener: Opener,
        processes: int,
        before: bytes | None,
        on_refusal: Task,
    ) -> None:
        """`processes` may be 0, for as many as pay. `before` is the `opener`'s `fingerprint`."""
        super().__init__(local.layout, local.num_envs, limit)
        self._local: VectorEnvs = local
        self.percept, self.infos, self.given_infos = local.percept, local.infos, local.given_infos
        self._opener, self._before, self._on_refusal = opener, before, on_refusal
        self._shares: dict[Helper, slice] = {}  # of the environments
        self._own = np.ones(self.streams, bool)
        self._history: list[Call] | None = None if processes else []  # until it is decided
        self._outcomes: dict[int, Outcome] = {}  # of its steps, by their place in it
        self._seconds: list[float] = []
        self._replays: dict[Helper, tuple[slice, Future[list[Reply]]]] = {}
        self._threads = ThreadPoolExecutor(max(self.num_envs, 1))
        if processes:
            self._start_as_told(min(processes, self.num_envs))

    def reset(self, seeds: Sequence[int]) -> None:
        self._send("reset", list(seeds))
        self._local.reset(seeds)
        self._receive()

    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        if self._history is not None:
            self._consider_helpers()
        self._send("_step", chosen, active)
        meanwhile()
        started = time.perf_counter()
        outcome = self._local._step(chosen, active & self._own)
        if self._history is not None:
            self._seconds.append(time.perf_counter() - started)
            self._outcomes[len(self._history) - 1] = deepcopy(outcome)
        for streams, theirs in self._receive():
            for whole, part in zip(outcome, theirs, strict=True):
                whole[streams] = part
        return outcome

    def _restart(self, which: np.ndarray, seeds: Seeds) -> None:
        self._send("_restart", which, seeds)
        self._local._restart(which & self._own[:: self.layout.team_size], seeds)
        self._receive()

    def close(self) -> None:
        self._give_up()
        for helper in self._shares:
            helper.close()

    def _send(self, *call: Any) -> None:
        if self._history is not None:
            self._history.append(deepcopy(call))
        for helper, share in self._shares.items():
            helper.send(*self._part_of(call, share))

    def _receive(self) -> list[tuple[slice, Any]]:
        results = []
        for helper, share in self._shares.items():
            result, percept, self.infos[share], self.given_infos[share] = helper.receive()
            copy_percept(percept, take(self.percept, streams := self._streams(share)))
            results.append((streams, result))
        return results

    def _streams(self, share: slice) -> slice:
        return slice(share.start * self.layout.team_size, share.stop * self.layout.team_size)

    def _part_of(self, call: Call, share: slice) -> Call:
        if call[0] == "_step":
            return call[0], *take(call[1:], self._streams(share))
        return call[0], *(each[share] for each in call[1:])

    def _divide(self, processes: int) -> list[slice]:
        """The helpers' shares. This process has the first, and never a larger one."""
        ends = [self.num_envs * (number + 1) // processes for number in range(processes)]
        return list(map(slice, ends, ends[1:]))

    def _start_as_told(self, processes: int) -> None:
        if processes > 1 and self._before is None:
            raise EnvError(
                "env_processes needs an environment that can be sent to another process, and this "
                "one cannot be pickled. Name it by an id, or as file.py:factory."
            )
        self._hand_over({Helper(): share for share in self._divide(processes)})
        for helper, share in self._shares.items():
            helper.open(self._opener, share.stop - share.start)

    def _hand_over(self, shares: dict[Helper, slice]) -> None:
        self._shares, self._history, self._outcomes, self._replays = shares, None, {}, {}
        for share in shares.values():
            self._own[self._streams(share)] = False

    def _consider_helpers(self) -> None:
        if self._replays:
            if all(replay.done() for _, replay in self._replays.values()):
                self._take_over()
        elif len(self._seconds) > 1:
            most = min(int(min(self._seconds) / _LEAST_SHARE_SECONDS), self.num_envs)
            if most < 2:
                self._give_up()
            elif sum(self._seconds) > _PATIENCE_SECONDS:
                self._start_replays(min(most, own_cores(), 1 + free_memory() // _HELPER_BYTES))

    def _start_replays(self, processes: int) -> None:
        if processes < 2:
            self._give_up()
        elif self._before is None or fingerprint(self._opener) != self._before:
            self._give_up("it shares data with the rest of the program, or cannot be pickled")
        else:
            for share in self._divide(processes):
                helper = Helper()
                self._replays[helper] = share, self._threads.submit(self._begin, helper, share)

    def _begin(self, helper: Helper, share: slice) -> list[Reply]:
        helper.open(self._opener, share.stop - share.start)
        return self._replay(helper, share, [])

    def _replay(self, helper: Helper, share: slice, replies: list[Reply]) -> list[Reply]:
        """Adds `replies`, to the end of a history that may be growing meanwhile."""
        while len(replies) < len(history := self._history or []):
            helper.send(*self._part_of(history[len(replies)], share))
            replies.append(helper.receive())
        return replies

    def _take_over(self) -> None:
        for helper, (share, replay) in self._replays.items():
            try:
                replies = self._replay(helper, share, replay.result())
            except Exception as error:
                return self._give_up(f"it failed in another ({type(error).__name__}: {error})")
            theirs = replies[-1][1], [replies[place][0] for place in self._outcomes]
            ours = take((self.percept, list(self._outcomes.values())), self._streams(share))
            if not jax.tree.all(jax.tree.map(np.array_equal, theirs, ours)):
                return self._give_up("the same seed and actions gave other results in another")
        return self._hand_over({helper: share for helper, (share, _) in self._replays.items()})

    def _give_up(self, cause: str = "") -> None:
        self._history, self._outcomes = None, {}
        for helper in self._replays:
            helper.close()
        self._replays = {}
        self._threads.shutdown()
        if cause:
            self._on_refusal()
            logging.getLogger("tolman").warning(
                f"The environment is slow, but it stays in this process: {cause}. To spread it "
                "anyway, set env_processes to a number of processes; 1 silences this."
            )
