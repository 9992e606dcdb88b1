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
    "rltools": {  # its defaults
        "algorithm": "SAC",
        "env": "Pendulum-v1",
        "steps": 10_000,
        "hidden": [64, 64],
        "learning_rate": 1e-3,
        "batch_size": 100,
        "buffer_size": 10_000,
        "learning_starts": 100,
    },
    # The rest are the Zoo's too; but warm-ups of 10,000 steps, which do no work, are cut.
    "sac": {
        "algorithm": "SAC",
        "env": "HalfCheetah-v5",
        "steps": 4000,
        "hidden": [256, 256],
        "learning_rate": 3e-4,
        "batch_size": 256,
        "buffer_size": 1_000_000,
        "learning_starts": 100,
    },
    "a2c": {
        "algorithm": "A2C",
        "env": "CartPole-v1",
        "steps": 200_000,
        "n_envs": 8,
        "hidden": [64, 64],
        "learning_rate": 7e-4,
        "n_steps": 5,
        "gae_lambda": 1.0,
    },
    "ppo": {
        "algorithm": "PPO",
        "env": "CartPole-v1",
        "steps": 100_000,
        "n_envs": 8,
        "hidden": [64, 64],
        "learning_rate": 1e-3,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "clip_range": 0.2,
    },
    "ddpg": {
        "algorithm": "DDPG",
        "env": "Pendulum-v1",
        "steps": 3000,
        "hidden": [400, 300],
        "learning_rate": 1e-3,
        "batch_size": 256,
        "buffer_size": 200_000,
        "learning_starts": 100,
        "gamma": 0.98,
    },
}

# The Zoo's recipes for the tasks of the suite. For Humanoid it has twice these steps, but the
# score to meet is that of CleanRL's SAC, after these.
_SAC = {"algorithm": "SAC", "steps": 1_000_000, "hidden": [256, 256], "learning_starts": 10_000}
_BOX2D = _SAC | {"steps": 500_000, "hidden": [400, 300], "learning_rate": 7.3e-4}
_DQN = {
    "steps": 100_000,
    "hidden": [256, 256],
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": 4,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
ZOO: dict[str, dict[str, Any]] = {
    **{f"{body}-v5": _SAC for body in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")},
    "BipedalWalker-v3": _BOX2D
    | {"buffer_size": 300_000, "gamma": 0.98, "tau": 0.02, "train_freq": 64, "gradient_steps": 64}
    | {"use_sde": True, "policy_kwargs": {"log_std_init": -3}},
    "LunarLanderContinuous-v3": _BOX2D | {"tau": 0.01},
    "MountainCarContinuous-v0": _SAC
    | {"steps": 50_000, "hidden": [64, 64], "batch_size": 512, "learning_starts": 0}
    | {"gamma": 0.9999, "tau": 0.01, "ent_coef": 0.1, "train_freq": 32, "gradient_steps": 32}
    | {"use_sde": True, "policy_kwargs": {"log_std_init": -3.67}},
    "Pendulum-v1": _SAC | {"steps": 20_000, "learning_rate": 1e-3, "learning_starts": 100},
    "LunarLander-v3": _DQN,
    "Acrobot-v1": _DQN,
}
PEER |= {env: recipe | {"env": env} for env, recipe in ZOO.items()}

_PLAIN = {"layer_norm": False, "normalize": False, "normalize_rewards": False, "reward_scale": 1}


def tolman_arguments(case: str) -> list[str]:
    """For `tolman train`."""
    peer = PEER[case]
    translate = {"A2C": _on_policy, "PPO": _on_policy, "DDPG": _ddpg, "SAC": _sac, "DQN": _dqn}
    preset, settings = translate[peer.get("algorithm", "DQN")](peer)
    settings |= {name: peer[name] for name in ("hidden", "learning_rate", "gamma") if name in peer}
    settings |= {"epsilon_frozen": 0, "eval_every": 0, "log_every": peer["steps"] // 5}
    pairs = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    sticky = ["--env-arg", "repeat_action_probability=0"] if case == "nature" else []
    return [peer["env"], "--steps", str(peer["steps"]), "--preset", preset, *sticky, *pairs]


def _on_policy(peer: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    rollout, is_ppo = peer["n_envs"] * peer["n_steps"], peer["algorithm"] == "PPO"
    return peer["algorithm"].lower(), _PLAIN | {
        "num_envs": peer["n_envs"],
        "n_step": peer["n_steps"],
        "train_every": rollout,
        "batch_size": peer.get("batch_size", rollout),
        "epochs": peer.get("n_epochs", 1),
        "gae_lambda": peer["gae_lambda"],
        "critic": "separate",
        "normalize_advantages": is_ppo,
        "entropy_weight": 0,
        "max_grad_norm": 0.5,
        **({} if is_ppo else {"optimizer": "rmsprop", "rms_decay": 0.99, "learning_rate_end": 1}),
    }


def _actor_critic(peer: dict[str, Any]) -> dict[str, Any]:
    return _PLAIN | {
        "num_envs": 1,
        "train_every": 1,
        "n_step": 1,
        "batch_size": peer["batch_size"],
        "replay_size": peer["buffer_size"],
        "warmup": peer["learning_starts"],
        "tau": 0.005,
        "actor_rate": 1,
        "learning_rate_end": 1,
        "max_grad_norm": 0,
        "exploration": "epsilon",
        "epsilon_start": 0,
        "epsilon_end": 0,
    }


def _ddpg(peer: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return "ddpg", _actor_critic(peer) | {"noise_scale": 0.1}


def _sac(peer: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    paper = {"batch_norm": False, "actor_every": 1, "temperature": 1, "target_std": 0.089}
    return "sac", _actor_critic(peer) | paper | {"gamma": 0.99}


def _dqn(peer: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Plain DQN with Adam, a Huber loss and a clipped norm, as in SB3."""
    return "dqn-nature" if peer["env"].startswith("ALE") else "dqn-clamp", {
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
    }
