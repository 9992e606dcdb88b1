"""Work that both sides do with the same settings, in Stable-Baselines3's words and in ours."""

from typing import Any

PEER: dict[str, dict[str, Any]] = {
    # RL Baselines3 Zoo's tuned DQN for CartPole.
    "zoo": {
        "env": "CartPole-v1",
        "steps": 50_000,
        "hidden": [256, 256],
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    "small": {
        "env": "CartPole-v1",
        "steps": 50_000,
        "hidden": [64, 64],
        "learning_rate": 5e-4,
        "batch_size": 32,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 500,
        "train_freq": 1,
        "gradient_steps": 1,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    "nature": {
        "env": "ALE/Pong-v5",
        "steps": 4000,
        "hidden": [512],
        "learning_rate": 1e-4,
        "batch_size": 32,
        "buffer_size": 10_000,
        "learning_starts": 200,
        "target_update_interval": 1000,
        "train_freq": 4,
        "gradient_steps": 1,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
}


def tolman_arguments(case: str) -> list[str]:
    """For `tolman train`: plain DQN with Adam, a Huber loss and a clipped norm, as in SB3."""
    peer = PEER[case]
    settings = {
        "hidden": peer["hidden"],
        "learning_rate": peer["learning_rate"],
        "batch_size": peer["batch_size"],
        "replay_size": peer["buffer_size"],
        "warmup": peer["learning_starts"],
        "target_every": peer["target_update_interval"],
        "train_every": peer["train_freq"],
        "updates": peer["gradient_steps"],
        "epsilon_steps": int(peer["exploration_fraction"] * peer["steps"]),
        "epsilon_end": peer["exploration_final_eps"],
        "optimizer": "adam",
        "momentum": 0,
        "rms_decay": 0.999,
        "optimizer_eps": 1e-8,
        "max_grad_norm": 10,
        "loss": "huber",
        "loss_reduction": "mean",
        "reward_scale": 1,
        "double": False,
        "epsilon_frozen": 0,
        "eval_every": 0,
        "log_every": 10_000,
    }
    if case == "nature":
        start = ["--preset", "dqn-nature", "--env-arg", "repeat_action_probability=0"]
    else:
        start = ["--preset", "dqn-clamp"]
    pairs = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    return [peer["env"], "--steps", str(peer["steps"]), *start, *pairs]
