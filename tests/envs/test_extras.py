import sys

import pytest

import tolman


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [("Hopper-v5", "mujoco", "mujoco"), ("LunarLander-v3", "Box2D", "box2d")],
)
def test_a_missing_extra_is_named(monkeypatch, env, module, extra):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tolman.EnvError, match=rf"pip install 'tolman\[{extra}\]'"):
        tolman.train(env, steps=10)
