import numpy as np
from numpy.testing import assert_allclose

from tolman.experience import Action, ActionSpec, Context
from tolman.networks.recurrent import LSTM, communicate


def test_the_lstm_equals_its_equations():
    rng = np.random.default_rng(0)
    lstm, x = LSTM(2, 3, ActionSpec((2,)), rng), rng.standard_normal((4, 2), np.float32)
    carry, first, action = rng.standard_normal(6, np.float32), [0, 0, 1, 0], [1, 0, 1, 1]
    previous = Action.from_discrete(np.reshape(action, (4, 1, 1)))
    context = Context(carry[None], np.array(first, bool)[:, None], previous)
    outputs, carries = lstm(x.T, context)
    h, c = carry.reshape(2, 3)
    for t in range(4):
        h, c, seen = (a * (not first[t]) for a in (h, c, np.eye(2)[action[t]]))
        z = lstm.entry.weight @ [*x[t], *seen] + lstm.entry.bias + lstm.feedback @ h
        i, f, o = 1 / (1 + np.exp(-z[:9].reshape(3, 3)))
        c = f * c + i * np.tanh(z[9:])
        h = o * np.tanh(c)
        assert_allclose([*outputs[:, t], *carries[t, 0]], [*h, *h, *c], atol=1e-5)


def test_a_member_hears_the_mean_of_the_other_living():
    said = np.float32([[1, 2, 4, 100, 7, 100, 100, np.nan]])
    heard = np.array([[1, 1, 1, 0], [1, 0, 0, 0]], bool)
    assert_allclose(communicate(said, heard)[0], [3, 2.5, 1.5, 7 / 3, 0, 7, 7, 7], rtol=1e-6)
