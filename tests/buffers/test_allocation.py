import numpy as np
from probes import Noise, plain, runtime_of

import tolman
from tolman.buffers import allocation


def test_a_replay_too_large_for_the_accelerator_stays_on_the_host(monkeypatch, tmp_path):
    settings = {"warmup": 900, "prioritized": True, "target_every": 10, "updates": 2}
    together = tolman.train(Noise, **plain(**settings))
    monkeypatch.setattr(allocation, "accelerator_room", lambda: 0)
    apart = tolman.train(Noise, out=tmp_path, **plain(**settings))
    for agent in (apart, tolman.load(tmp_path)):
        state, rows = runtime_of(agent).state.arrays[0], runtime_of(agent).buffer.rows.arrays[0]
        assert state.devices() != rows.devices()
        np.testing.assert_allclose(agent.values([1]), together.values([1]), atol=1e-4)
