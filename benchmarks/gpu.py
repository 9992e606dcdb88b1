"""Checks a GPU's results against the CPU's, then times Pong and a compiled task beside SB3.

    python -m benchmarks.gpu [PEERS_PYTHON]

The peers' environment needs a CUDA build of PyTorch for SB3 to use the GPU too.
"""

import os
import sys
import time
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the timed processes need room

import jax
import numpy as np

import tolman
from benchmarks.cases import tolman_arguments
from benchmarks.processes import run_peer, run_tolman
from benchmarks.sections import NO_STICKY, SB3


def disagreement(device: Any, env: str, **settings: Any) -> float:
    """The largest relative difference in weight changes, over five updates from one state."""
    with jax.default_device(jax.devices("cpu")[0]):
        agent = tolman.train(env, steps=600, warmup=200, replay_size=1000, **settings)
    engine, plan = agent._engine, np.float32([5, 1e-4, 1])
    assert engine.memory is not None
    state = jax.tree.map(np.array, (engine.learner, *engine.memory))
    changes = []
    for where in (jax.devices("cpu")[0], device):
        with jax.default_matmul_precision("highest"):
            copy = jax.device_put(jax.tree.map(np.copy, state), where)
            after = jax.device_get(engine.programs.learn(*copy, plan)[0])
        models = (engine.programs.learner.unpack(p).models.values() for p in (after, state[0]))
        pairs = (jax.tree.leaves([model.weights for model in each]) for each in models)
        changes.append(np.concatenate([(a - b).ravel() for a, b in zip(*pairs, strict=True)]))
    return float(np.linalg.norm(changes[1] - changes[0]) / np.linalg.norm(changes[0]))


def check(device: Any) -> None:
    for env, preset in [("CartPole-v1", "dqn"), ("CartPole-v1", "rainbow"), ("ALE/Pong-v5", None)]:
        # Uniform replay, because a rounding error in a priority changes which rows are drawn.
        difference = disagreement(device, env, preset=preset, prioritized=False)
        print(f"{env}, {preset or 'default'}: the devices differ by {difference:.1e}")
        if not difference < 1e-2:
            sys.exit("The GPU's updates differ from the CPU's.")


def benchmark(peers: str) -> None:
    threads = os.cpu_count() or 1
    for case, ours in [
        ("nature", tolman_arguments("nature")),
        ("zoo", ["tolman/CartPole-v0", *tolman_arguments("zoo")[1:]]),
    ]:
        ratio = run_peer(peers, SB3, case, 0, threads)["seconds"] / run_tolman(ours, 0)["seconds"]
        print(f"{ours[0]}, the same settings: {ratio:.1f}× SB3")
    run_tolman(["ALE/Pong-v5", *NO_STICKY], 0, episodes=30)
    started = time.time()
    tolman.train_seeds("tolman/CartPole-v0", seeds=range(32), steps=50_000)
    print(f"32 seeds of tolman/CartPole-v0 at once: {time.time() - started:.1f} s")


if __name__ == "__main__":
    if jax.default_backend() == "cpu":
        sys.exit('JAX sees no GPU. Install the extra: pip install ".[cuda]"')
    check(jax.devices()[0])
    benchmark(sys.argv[1] if len(sys.argv) > 1 else ".venv-peers/bin/python")
