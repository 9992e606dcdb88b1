"""Plays a share of a run's environments, as the learner asks. It knows nothing of Ray."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from tolman.agent.clock import NEVER, Rates
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.experience import Batch
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.packing import Packed, Packing
from tolman.training.distributed.messages import (
    MOST_ROWS,
    REPLAY_STRETCH,
    Request,
    Response,
    WorkerSpec,
    policy_part,
    with_policy,
)
from tolman.training.game_loop import GameLoop
from tolman.training.hindsight import LONGEST_RECALL
from tolman.training.host_loop import HostLoop
from tolman.training.score import Score
from tolman.training.step_log import StepLog

_LONGEST_REQUEST = 0.5  # seconds, after which rows are sent though the request is not filled


class Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self._owned, agent = ExitStack(), spec.agent
        env = self._owned.enter_context(EnvFactory(spec.env, spec.env_args))
        env.may_spread = False  # a worker has one CPU
        agent.enter(env, spec.opponent)
        self._sends = agent.settings.workers_send
        if self._sends == "rows":  # the buffer only holds them until they are sent
            imagined = agent.settings.relabellings * 2 * (LONGEST_RECALL + REPLAY_STRETCH)
            size = (MOST_ROWS + imagined + 1) * agent.settings.num_envs
            plain = {"prioritized": False, "replacement": "oldest", "compress_images": "never"}
            if env.is_game:  # the learner expects one stream from each
                agent = agent.with_settings(pool_share=1, pool_size=agent.settings.pool_size or 1)
            agent = agent.with_settings(replay_size=size, **plain)
        self._runtime = runtime = Runtime(replace(agent, team=None if env.is_game else env.team))
        runtime.clock.next_round, runtime.clock.epsilon_power = NEVER, spec.epsilon_power
        self._loop = (GameLoop if env.is_game else HostLoop)(
            Collectors(runtime), env, 0, self._owned
        )
        self._loop.start(agent.seed)
        self._sent = np.zeros(self._loop.collector.streams, np.int32)  # the cursors
        state, policy = runtime.jitted.state, Packing(policy_part(runtime.get_state()))
        self._adopt = jit(
            lambda own, new: state.pack(with_policy(state.unpack(own), policy.unpack(new))),
            donate_argnums=0,
        )
        self._differentiate = jit(self._gradients)

    def work(self, request: Request) -> Response:
        runtime = self._runtime
        self._follow(request.policy, request.revised)
        response = Response(self._play(request), runtime.has_met_mask)
        if self._sends == "rows":
            return response._replace(rows=self._new_rows())
        if request.steps < runtime.settings.train_every:  # the budget's remainder is no rollout
            return response
        rollout, drawn = runtime.sample(randomness.make_key(0))
        runtime.finish(rollout, drawn, rollout.weight)
        if not rollout.weight.any():
            return response
        if self._sends == "rollouts":
            return response._replace(rollout=rollout)
        rates = np.array(runtime.clock.rates, np.float32)
        gradients = jax.device_get(self._differentiate(runtime.state, rollout, rates))
        return response._replace(
            gradients=gradients, rollout=rollout if request.wants_rollout else None
        )

    def evaluate(
        self,
        policy: Packed,
        revised: dict[str, Any],
        episodes: int,
        entropy: tuple[int, ...],
        limit: int,
        seconds: float,
    ) -> Score:
        self._follow(policy, revised)
        return self._loop.evaluate(episodes, entropy, limit, seconds)

    def close(self) -> None:
        self._owned.close()

    def _follow(self, policy: Packed | None, revised: dict[str, Any]) -> None:
        runtime = self._runtime
        if policy is not None:
            runtime.state = self._adopt(runtime.state, policy)
        if revised != runtime.revised:
            runtime.revise(**revised)

    def _play(self, request: Request) -> StepLog:
        clock, loop, logs = self._runtime.clock, self._loop, list[StepLog]()
        clock.steps, loop.total = request.step, request.step + request.steps
        deadline = time.monotonic() + _LONGEST_REQUEST if self._sends == "rows" else np.inf
        while not logs or (clock.steps < loop.total and time.monotonic() < deadline):
            logs.append(loop.advance(loop.total).by_team(self._runtime.spec.layout.team_size))
        loop.collector.record_ahead()
        log = StepLog.concatenate(logs)
        return log._replace(step=log.step - request.step)

    def _new_rows(self) -> tuple[Packed, np.ndarray]:
        rows, status = jax.tree.map(np.asarray, self._runtime.buffer)
        cursors, length = status.cursors[0].copy(), len(rows.arrays[0])
        counts = (cursors - self._sent) % length
        stream, offset = np.nonzero(np.arange(length) < counts[:, None])
        slot, self._sent = (self._sent[stream] + offset) % length, cursors
        return Packed(tuple(array[slot, stream] for array in rows.arrays)), counts

    def _gradients(
        self, state: Packed, rollout: Batch, rates: Array
    ) -> tuple[dict[str, Packed], Array]:
        """Those of an ordinary update, whose new weights are dropped."""
        unpacked = self._runtime.jitted.state.unpack(state)
        after, _, metrics = self._runtime.core.update(
            unpacked, rollout, Rates(*rates)._replace(learning_rate=jax.numpy.zeros(()))
        )
        return {name: model.gradient for name, model in after.models.items()}, metrics
