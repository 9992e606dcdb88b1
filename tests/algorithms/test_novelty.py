import numpy as np
import pytest
from probes import LINE, TWO, Noise, plain, runtime_of, transitions

import tolman
from tolman.experience import Observation


def test_the_bonus_goes_to_what_was_seldom_seen_and_sums_to_nothing():
    agent = tolman.Agent(LINE, TWO, **plain(novelty=True))
    runtime = runtime_of(agent)

    def batch_at(places):
        seen = Observation(np.float32(places).reshape(-1, 1, 1), ())
        return transitions(mask=(1, 1), count=8)._replace(obs=seen, next_obs=seen)

    for _ in range(100):
        runtime.update(batch_at([0, 0.1] * 4))
    batch = batch_at([0, 0.1] * 3 + [0, -3])
    bonus = runtime.core._novelty(runtime.get_state(), batch, np.float32(0), 1)[1].reward[0]
    assert bonus[-1] > 0 > bonus[:-1].max()
    assert bonus.sum() == pytest.approx(0, abs=1e-6)


def test_it_is_gone_before_the_end():
    settings = tolman.Agent(LINE, TWO, **plain(novelty_weight=0.4)).settings
    assert settings.novelty
    assert [settings.novelty_weight_at(n) for n in (0, 375, 750, 2000)] == [0.4, 0.2, 0, 0]


def test_it_follows_the_budget_of_a_preset_without_annealing():
    settings = tolman.Agent(LINE, TWO, preset="brain", steps=400, novelty=True).settings
    assert settings.novelty_weight_at(300) == 0


def test_a_trained_agent_can_take_it_up_and_put_it_down():
    agent = tolman.train(Noise, **plain(steps=40))
    for novelty in (True, False):
        tolman.train(Noise, agent=agent, steps=40, novelty=novelty)
        assert any(name.startswith("novelty.") for name in agent.get_weights()) == novelty
        assert runtime_of(agent).clock.start == 40  # its schedule began anew, once
