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
from benchmarks.sections import SB3
from benchmarks.suite import PIXELS
from tolman.machine import usable_cores

# Uniform replay, because a rounding error in a priority changes which rows are drawn.
_REPLAY = {"warmup": 200, "replay_size": 1000, "prioritized": False}
_CHECKED: dict[str, tuple[str, dict[str, Any]]] = {
    "dqn": ("CartPole-v1", _REPLAY),
    "rainbow": ("CartPole-v1", _REPLAY),
    "atari-fast": ("ALE/Pong-v5", _REPLAY),
    "td3": ("Pendulum-v1", _REPLAY),
    "sac": ("Pendulum-v1", _REPLAY),
    "ppo": ("CartPole-v1", {"recurrent": True}),
    "commnet": ("tolman/Levers-v0", {}),
}
_SEEDS, _STEPS = 32, 50_000


def disagreement(device: Any, env: str, **settings: Any) -> float:
    """The relative difference in the change of the weights, over five rounds from one state."""
    with jax.default_device(jax.devices("cpu")[0]):
        runtime = tolman.train(env, steps=600, eval_every=0, **settings)._runtime
    state, (rows, status) = jax.tree.map(np.array, (runtime.state, runtime.buffer))
    if status.unused is not None:  # the last rollout is learnt from once more
        status = status._replace(unused=status.unused + runtime.settings.train_every)

    def weights(packed: Any) -> np.ndarray:
        models = runtime.jitted.state.to_host(packed).models.values()
        return np.concatenate([a.ravel() for model in models for a in model.weights.arrays])

    changes = []
    for where in (jax.devices("cpu")[0], device):
        with jax.default_matmul_precision("highest"):
            copy = jax.device_put(jax.tree.map(np.copy, (state, rows, status)), where)
            after = runtime.jitted.learn(*copy, np.float32([5, 1e-4, 1]))[0]
        changes.append(weights(after) - weights(state))
    return float(np.linalg.norm(changes[1] - changes[0]) / np.linalg.norm(changes[0]))


def check(device: Any) -> dict[str, float]:
    differences = {}
    for preset, (env, settings) in _CHECKED.items():
        differences[preset] = disagreement(device, env, preset=preset, **settings)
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
    yield "pong", run_tolman(PIXELS["Pong-plain"].command.split(), 0, episodes=10)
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
