import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from probes import LINE, TWO, slow

import tolman


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("task", ["CartPole", "Catch", slow("Forage"), slow("Hover")])
def test_built_in_tasks_pass_gymnasiums_checker(task):
    env = gymnasium.make(f"tolman/{task}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().std() > 0


def test_cart_pole_moves_like_gymnasiums():
    theirs, ours = gymnasium.make("CartPole-v1"), gymnasium.make("tolman/CartPole-v0")
    theirs.reset(seed=0)
    theirs.unwrapped.state = ours.reset(seed=0)[0]
    for step in range(100):
        expected, got = (env.step(int(step % 3 > 0)) for env in (theirs, ours))
        assert_allclose(got[0], expected[0], atol=1e-5)
        assert got[1:4] == expected[1:4]
        if got[2]:
            return
    pytest.fail("the pole never fell")


class Paying(tolman.CompiledEnv):
    observation_space, action_space, pay = LINE, TWO, 1.0

    def reset(self, key):
        return 0, np.zeros(1, np.float32)

    def step(self, state, action, key):
        return state, np.zeros(1, np.float32), self.pay, True


def test_a_task_that_is_changed_after_use_is_played_as_it_now_is():
    task = Paying()
    first, second = task.to_gymnasium(), task.to_gymnasium()
    assert first._calls._jitted is second._calls._jitted
    assert tolman.evaluate("random", task, episodes=2).mean == 1
    task.pay = 5.0
    assert tolman.evaluate("random", task, episodes=2).mean == 5
    assert pickle.loads(pickle.dumps(vars(task))) == {"pay": 5}
