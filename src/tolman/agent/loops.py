"""Routes a user's calls to the right driver, as the agent freezes, thaws or changes its loop."""

import numpy as np

from tolman.agent.blueprint import Blueprint
from tolman.agent.driver import Driver
from tolman.agent.engine import Engine
from tolman.agent.system import Actor
from tolman.errors import UsageError
from tolman.experience import Percept, Row, Tensor
from tolman.maths import randomness


class Loops:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.learning = True
        self.recorder: Driver | None = None
        self.players: dict[int, Driver] = {}  # frozen, by their number of copies
        self.has_gap = False  # frozen steps have passed since the recorder's last
        self.autoreset = True  # see `Batch`
        self.resetting = np.zeros(engine.settings.num_envs, bool)
        self.finals = np.zeros(engine.settings.num_envs, np.int64)

    @staticmethod
    def fresh(blueprint: Blueprint) -> "Loops":
        engine = Engine(blueprint)
        engine.check_room(ring := engine.system.ring(blueprint.layout.seats))
        engine.check_batch(ring)
        if blueprint.settings.pretrained:
            engine.pretrain()
        return Loops(engine)

    def new_driver(self, count: int, *, recording: bool) -> Driver:
        key = randomness.make_key(
            self.engine.blueprint.seed, 1 + recording, self.engine.clock.steps
        )
        return Driver(self.engine, count, key, recording=recording)

    def start_recording(self, count: int) -> Driver:
        """A driver for new episodes in `count` copies."""
        self.end_episodes()
        self.engine.use_lanes(count)
        self.recorder, self.has_gap = self.new_driver(count, recording=True), False
        return self.recorder

    def driver(self, count: int) -> Driver:
        """The driver that an `act` goes to."""
        if not self.learning:
            self.has_gap = True
            if count not in self.players:
                self.players[count] = self.new_driver(count, recording=False)
            return self.players[count]
        if (recorder := self.current(count)) is None:
            return self.start_recording(count)
        self.players.clear()  # their episodes are missing these steps
        return recorder

    def current(self, count: int) -> Driver | None:
        """The driver whose episodes an `act` would go on with, if there is one."""
        if not self.learning:
            return self.players.get(count)
        is_open = self.recorder is not None and self.recorder.count == count and not self.has_gap
        return self.recorder if is_open else None

    def act(self, percept: Percept, active: Tensor, *, has_mask: bool) -> Tensor:
        """The network's action in each lane, valid until the next call."""
        driver = self.driver(len(active))
        if not has_mask and not driver.row.mask.all():
            known = driver.unrecorded  # `observe` was given this observation's mask
            percept.mask[known] &= driver.row.mask[known]
        actions = driver.act(percept, active)
        if driver.recording:
            # Only now is the last step's row complete, and the updates overlap the user's step.
            self.engine.learn()
        return actions

    def observe(
        self,
        percept: Percept | None,
        reward: Tensor,
        terminated: Tensor,
        ended: Tensor,
        active: Tensor,
        taken: Tensor,
    ) -> None:
        """As the driver's. `taken` are the network's actions that were really taken, or None."""
        count = len(active)
        if not self.learning or self.has_gap:
            self.has_gap = True
            if count in self.players:
                if taken is not None:
                    self.players[count].override(taken, active)
                self.players[count].observe(percept, reward, terminated, ended, active)
            return
        driver = self.recorder
        if percept is None and (ended & ~terminated).any():
            raise UsageError("A truncated episode needs its final observation: obs cannot be None.")
        if driver is None or driver.count != count or (active > driver.awaiting).any():
            if (
                driver is None
                or taken is None
                or not driver.unrecorded.all()
                or driver.count != count
            ):
                raise UsageError("`observe` tells the outcome of an action: call `act` before it.")
            self.act(driver.latest, active, has_mask=True)  # logged data needs no choice of ours
        if taken is not None:
            driver.override(taken, active)
        driver.observe(percept, reward, terminated, ended, active)

    def values(self, percept: Percept) -> Tensor:
        """[B, ...], as the algorithm gives them."""
        engine = self.engine
        return np.array(engine.programs.values(engine.learner, engine.frozen, *self._next(percept)))

    def features(self, percept: Percept) -> Tensor:
        """[B, width], as the front gives them."""
        actor, row = self._next(percept)
        stacks = self.engine.programs.prepare(self.engine.frozen, actor.watch, row)
        return np.array(stacks.vector)[:, 0]

    def _next(self, percept: Percept) -> tuple[Actor, Row]:
        """What an `act` would start from."""
        engine, count = self.engine, len(percept.mask)
        engine.system.layout.check(percept, engine.clock.steps)
        driver = self.current(count) or self.new_driver(count, recording=False)
        row = driver.row._replace(observation=percept.observation, alive=percept.alive)
        return driver.actor, row

    def reset(self) -> None:
        """Frozen, it leaves the recorder to be closed on thawing: a trainer may be using it."""
        self.has_gap |= not self.learning
        self.end_episodes(recorded=self.learning)

    def end_episodes(self, *, recorded: bool = True) -> None:
        for driver in (self.recorder if recorded else None, *self.players.values()):
            if driver is not None:
                driver.end_episodes(np.ones(driver.count, bool))
        self.resetting[:] = False
