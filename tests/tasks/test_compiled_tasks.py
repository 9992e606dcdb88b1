import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from probes import slow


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
