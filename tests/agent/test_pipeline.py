"""Learning beside the environments changes when weights are acted on, and nothing else."""

import threading
import time

import pytest
from probes import (
    Counter,
    Noise,
    assert_identical,
    bare,
    lines,
    plain,
    runtime_of,
    state_of,
    stored_transitions,
    whole_state,
)

import tolman
from tolman.agent import pipeline
from tolman.agent.pipeline import Pipeline
from tolman.agent.runtime import Runtime

LONG = plain(steps=3001, eval_every=0)  # so that rounds wait for each other


def test_neither_the_learners_speed_nor_a_look_at_the_agent_changes_the_run(monkeypatch, tmp_path):
    undisturbed = tolman.train(Noise, **LONG)
    catch_up = Runtime.catch_up
    monkeypatch.setattr(Runtime, "catch_up", lambda *given: time.sleep(0.002) or catch_up(*given))

    def look(event):
        if event.metrics.get("episode", 1) % 20 == 0:
            event.agent.save(tmp_path)

    watched = tolman.train(Noise, callback=look, log_every=77, **LONG)
    assert_identical(whole_state(undisturbed), whole_state(watched))


def test_every_row_is_stored_and_every_update_made(tmp_path):
    agents = {
        overlap: tolman.train(
            Counter, out=tmp_path / str(overlap), overlap=overlap, **LONG | {"replay_size": 5000}
        )
        for overlap in (True, False)
    }
    assert stored_transitions(agents[True]) == stored_transitions(agents[False])
    for overlap, agent in agents.items():
        logged = sum(line["updates"] for line in lines(tmp_path / str(overlap), "learning"))
        assert logged == state_of(agent).updates == (3000 - 16) // 4 + 1


def test_the_actor_lags_by_a_small_share_and_the_learner_has_its_own_thread(monkeypatch):
    choose, catch_up, lags, threads = Pipeline._choose, Runtime.catch_up, {}, set()

    def noting_lag(self, state, *rest):
        steps, made = self._clock.steps, self._runtime.jitted.state.to_host(state).updates
        lags[steps] = steps - (16 + 4 * int(made))
        return choose(self, state, *rest)

    def noting_thread(runtime, chunks, rounds, rates):
        threads.add((threading.current_thread() is threading.main_thread(), rounds))
        return catch_up(runtime, chunks, rounds, rates)

    monkeypatch.setattr(Pipeline, "_choose", noting_lag)
    monkeypatch.setattr(Runtime, "catch_up", noting_thread)
    tolman.train(Noise, **LONG)
    assert all(lag <= 0.02 * steps + 2 * 4 for steps, lag in lags.items())
    assert (False, 8) in threads


@pytest.mark.parametrize("chunks", [1, 64])
def test_an_on_policy_run_is_the_same_without_it(monkeypatch, chunks):
    settings = bare("ppo", steps=700, train_every=600, batch_size=300, epochs=1, eval_every=0)
    monkeypatch.setattr(pipeline, "_MOST_CHUNKS", chunks)
    queued = tolman.train(Noise, **settings)
    monkeypatch.setattr(Pipeline, "suits", lambda _: False)
    assert state_of(queued).updates == 1
    assert_identical(whole_state(queued), whole_state(tolman.train(Noise, **settings)))


def test_an_environment_may_use_the_agent_and_its_error_loses_nothing():
    agent = tolman.Agent(Noise().observation_space, Noise().action_space, **plain())

    class Failing(Counter):
        def step(self, action):
            agent.values(self.shown)
            if agent.steps == 500:
                raise OSError("gone")
            return super().step(action)

    with pytest.raises(OSError, match="gone"):
        tolman.train(Failing, agent=agent, steps=1000)
    assert runtime_of(agent).background is None
    assert not any("learner" in thread.name for thread in threading.enumerate())
    assert state_of(agent).updates == (runtime_of(agent).clock.next_round - 16) // 4
