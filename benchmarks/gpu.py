"""Checks a GPU's results against the CPU's, then times Pong and a compiled task beside SB3.

    python -m benchmarks.gpu [PEERS_PYTHON]

The peers' environment needs a CUDA build of PyTorch for SB3 to use the GPU too. The results go to
`benchmarks/results/gpu.json`, as each one comes.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import tolman
from benchmarks.cases import tolman_arguments
from benchmarks.processes import RESULTS, Result, run_peer, run_tolman
from benchmarks.sections import NO_STICKY, SB3
from tolman.machine import usable_cores

_CHECKED = [("CartPole-v1", "dqn"), ("CartPole-v1", "rainbow"), ("ALE/Pong-v5", "atari-fast")]
_SEEDS, _STEPS = 32, 50_000


def disagreement(device: Any, env: str, **settings: Any) -> float:
    """The largest relative difference in weight changes, over five updates from one state."""
    with jax.default_device(jax.devices("cpu")[0]):
        agent = tolman.train(env, steps=600, warmup=200, replay_size=1000, **settings)
    runtime, plan = agent._runtime, np.float32([5, 1e-4, 1])
    assert runtime.memory is not None
    state = jax.tree.map(np.array, (runtime.learner, *runtime.memory))
    changes = []
    for where in (jax.devices("cpu")[0], device):
        with jax.default_matmul_precision("highest"):
            copy = jax.device_put(jax.tree.map(np.copy, state), where)
            after = jax.device_get(runtime.jitted.learn(*copy, plan)[0])
        models = (runtime.jitted.learner.unpack(p).models.values() for p in (after, state[0]))
        pairs = (jax.tree.leaves([model.weights for model in each]) for each in models)
        changes.append(np.concatenate([(a - b).ravel() for a, b in zip(*pairs, strict=True)]))
    return float(np.linalg.norm(changes[1] - changes[0]) / np.linalg.norm(changes[0]))


def check(device: Any) -> dict[str, float]:
    differences = {}
    for env, preset in _CHECKED:
        # Uniform replay, because a rounding error in a priority changes which rows are drawn.
        differences[preset] = disagreement(device, env, preset=preset, prioritized=False)
        print(f"{env}, {preset}: the devices differ by {differences[preset]:.1e}", flush=True)
    if not all(difference < 1e-2 for difference in differences.values()):
        sys.exit("The GPU's updates differ from the CPU's.")
    return differences


def cold_and_warm(arguments: list[str], **environment: str) -> Result:
    with tempfile.TemporaryDirectory() as cache:
        return {
            key: run_tolman(arguments, 0, cache=cache, **environment) for key in ("cold", "warm")
        }


def many_seeds() -> Result:
    started = time.time()
    tolman.train_seeds("tolman/CartPole-v0", seeds=range(_SEEDS), steps=_STEPS)
    return {"seconds": time.time() - started}


def timings(peers: str) -> Iterator[tuple[str, Result]]:
    yield "pong", run_tolman(["ALE/Pong-v5", *NO_STICKY], 0, episodes=10)
    for case, ours in [
        ("nature", tolman_arguments("nature")),
        ("zoo", ["tolman/CartPole-v0", *tolman_arguments("zoo")[1:]]),
    ]:
        yield case, cold_and_warm(ours) | {SB3: run_peer(peers, SB3, case, 0, 1)}
    default = ["CartPole-v1", "--steps", str(_STEPS)]
    yield "cartpole", run_tolman(default, 0)
    yield "cartpole_cpu", run_tolman(default, 0, JAX_PLATFORMS="cpu")
    yield "seeds", many_seeds()


def main(peers: str = ".venv-peers/bin/python") -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the timed processes need room
    if jax.default_backend() == "cpu":
        sys.exit('JAX sees no GPU. Install the extra: pip install ".[cuda]"')
    device = jax.devices()[0]
    result: Result = {"device": device.device_kind, "cores": usable_cores(), "jax": jax.__version__}
    result["differences"] = check(device)
    for name, timing in timings(peers):
        result[name] = timing
        (RESULTS / "gpu.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
