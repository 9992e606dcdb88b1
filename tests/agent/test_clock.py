import pytest
from probes import LINE, TWO, Noise, plain, play, runtime_of, state_of

import tolman


def make(**settings):
    return tolman.Agent(LINE, TWO, **plain(**settings))


def test_schedules_rest_at_their_ends_and_counts_pass_32_bits(tmp_path):
    agent = make(epsilon_start=0.5, epsilon_end=0.1, epsilon_steps=100, learning_rate_end=0.25)
    clock, seen = runtime_of(agent).clock, []
    for clock.steps in (15, 16, 66, 2**40):
        seen.append(agent.epsilon)
    assert seen == pytest.approx([1, 0.5, 0.3, 0.1])
    assert clock.rates.learning_rate == 0.25 * agent.settings.learning_rate
    clock.wait_for_warmup()
    play(agent, Noise(), 41)
    agent.save(tmp_path)
    assert tolman.load(tmp_path).steps == 2**40 + 41
    assert state_of(agent).updates == 7


def test_it_acts_randomly_until_the_window_is_full():
    settings = plain(history=3, past_actions="plain", warmup=0, epsilon_start=0, epsilon_end=0)
    clock = runtime_of(tolman.Agent(LINE, TWO, **settings)).clock
    assert [clock.epsilon for clock.steps in range(4)] == [1, 1, 0, 0]
