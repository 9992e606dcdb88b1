"""Writes an agent's policy as ONNX, once onnxruntime has shown that it acts as the agent does."""

import json
import logging
from os import PathLike
from typing import Any

import jax

import tolman
from tolman.agent.agent import Agent
from tolman.errors import ExportError, UsageError
from tolman.paths import user_path
from tolman.spaces.descriptions import describe_spaces
from tolman.storage.files import make_folder, write_atomically
from tolman.tools.export.checking import check
from tolman.tools.export.policy import GreedyFunction, Port

_SAMPLES = (
    "This agent's strategy is mixed, but the model's `action` is its likeliest one. To play as the "
    "agent does, draw the action with the probabilities in `scores`."
)
_LACKS_MASK = (
    "This agent trained with action masks, but the model takes none, so it will choose illegal "
    "actions. Export with --mask (in Python, mask=True)."
)


def export(agent: Agent, path: str | PathLike[str], *, mask: bool = False) -> dict[str, list[Port]]:
    """Writes the greedy policy to an ONNX file. With `mask`, it takes an `action_mask` too.

    Gives its `inputs` and `outputs`, each as a `name`, a `shape` behind the batch, and a `dtype`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"export takes an Agent, not {agent!r}. `tolman.load` opens one.")
    try:
        import onnxruntime

        from tolman.tools.export.conversion import convert
        from tolman.tools.export.rules import NoRuleError
    except ImportError as error:
        raise ExportError(f"Export needs ONNX: pip install 'tolman[onnx]' ({error}).") from None
    runtime, samples = agent._runtime, agent.settings.samples_frozen
    if runtime.spec.seats and runtime.spec.groups:  # each seat has inputs of its own
        runtime = runtime.with_team(runtime.spec.seats)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    try:
        with jax.enable_x64(False):
            policy = GreedyFunction(runtime, mask)
            model = convert(policy, policy.inputs, policy.outputs)
    except NoRuleError as error:
        raise ExportError(f"The network uses JAX's {error}, which cannot be exported.") from None
    model.producer_name, model.producer_version = "tolman", tolman.__version__
    notes: dict[str, Any] = {
        "preset": agent.preset,
        "steps": agent.steps,
        "atari": agent._spec.atari,
    }
    lacks_mask = agent._runtime.needs_mask and not mask
    notes |= {"action_repeat": agent.settings.action_repeat, "lacks_mask": lacks_mask}
    notes |= {"members": agent.members, "samples": samples}
    notes |= describe_spaces(agent.observation_space, agent.action_space)
    model.doc_string = f"Observations: {agent.observation_space}. Actions: {agent.action_space}."
    warnings = [_LACKS_MASK] * lacks_mask + [_SAMPLES] * (
        samples and runtime.core.algorithm.scores_are_probabilities
    )
    model.doc_string = " ".join([model.doc_string, *warnings])
    for key, value in notes.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    data = model.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise ExportError(f"onnxruntime cannot run this policy: {error}") from None
    check(session, policy, runtime)
    file = user_path(path)
    make_folder(file.parent)
    write_atomically(file, data)
    for warning in warnings:
        logging.getLogger("tolman").warning(warning)
    return {"inputs": policy.inputs, "outputs": policy.outputs}
