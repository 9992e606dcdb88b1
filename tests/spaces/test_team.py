import numpy as np
import pytest
from gymnasium import spaces
from probes import DIAL, LINE, TWO, runtime_of, slow
from team_probes import SMALL, Assorted

import tolman
from tolman.envs.info import mean_of


def nested(size):
    picture = spaces.Box(0, 255, (2 * size - 1, 5, 1), np.uint8)
    parts = spaces.Discrete(size, start=-1), spaces.Box(-1, 1, (size, 2)), spaces.MultiBinary(size)
    return spaces.Dict(picture=picture, rest=spaces.Tuple(parts))


@pytest.mark.parametrize(
    "env",
    [
        Assorted(
            a=(LINE, spaces.Discrete(2, start=3)),
            b=(LINE, spaces.Discrete(5)),
            masks={"b": [0, 0, 0, 1, 0]},
        ),
        slow(Assorted(a=(nested(2), DIAL), b=(nested(3), spaces.Box(0, 1, (3,))))),
        slow(Assorted(a=(LINE, spaces.MultiDiscrete([4])), b=(LINE, spaces.MultiDiscrete([2, 3])))),
    ],
    ids=["masked", "nested and continuous", "branches"],
)
def test_members_of_other_sizes_get_actions_of_their_own_spaces(env):
    agent = tolman.train(env, **SMALL | {"steps": 30})
    assert tolman.evaluate(agent, env, episodes=1).mean == 4


def test_padding_keeps_each_entry_in_its_place():
    sizes = {"a": (1, 1), "b": (2, 2)}
    agent = tolman.Agent(
        lambda n: spaces.Box(0, 9, sizes[n]), TWO, members=sizes, groups="none", **SMALL
    )
    spec = runtime_of(agent).spec
    percept, team_layout = spec.layout.empty(2), spec.team_layout
    obs, both = {"a": [[5]], "b": [[1, 2], [3, 4]]}, np.ones(2, bool)
    team_layout.write(percept, 0, obs, {}, both, both)
    assert percept.observation.vector.tolist() == [[5, 0, 0, 0], [1, 2, 3, 4]]
    with pytest.raises(tolman.EnvError, match=r"Member 'a'.*shape"):
        agent.act({"a": obs["b"]})


def test_nested_choices_that_cannot_be_padded_make_groups():
    own = {n: spaces.Tuple((spaces.Discrete(n), spaces.Discrete(20))) for n in (10, 20)}
    env = Assorted(**{f"member_{n}": (LINE, actions) for n, actions in own.items()})
    assert tolman.evaluate("random", env, episodes=1).mean == 4


def test_members_may_tell_of_opposite_infinities():
    assert np.isnan(mean_of([{"gap": np.inf}, {"gap": -np.inf}])["gap"])
