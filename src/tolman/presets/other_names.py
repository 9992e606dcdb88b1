"""What Stable-Baselines3 calls Tolman's settings and arguments."""

from collections.abc import Collection

_EQUIVALENTS = {
    "buffer_size": "replay_size",
    "learning_starts": "warmup",
    "train_freq": "train_every",
    "gradient_steps": "updates",
    "target_update_interval": "target_every",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "exploration_fraction": "epsilon_steps",
    "n_envs": "num_envs",
    "n_steps": "train_every",
    "n_epochs": "epochs",
    "clip_range": "clip",
    "ent_coef": "entropy_weight temperature",
    "vf_coef": "value_weight",
    "target_kl": "max_kl",
    "target_entropy": "target_std",
    "normalize_advantage": "normalize_advantages",
    "log_std_init": "initial_std",
    "action_noise": "noise",
    "policy_delay": "actor_every",
    "target_policy_noise": "target_noise",
    "n_critics": "critics",
    "n_quantiles": "quantiles",
    "net_arch": "hidden",
    "activation_fn": "activation",
    "features_extractor_class": "network",
    "optimizer_class": "optimizer",
    "lr": "learning_rate",
    "rms_prop_eps": "optimizer_eps",
    "use_rms_prop": "optimizer",
    "lstm_hidden_size": "lstm_size",
    "frame_stack": "history",
    "norm_obs": "normalize",
    "norm_reward": "normalize_rewards",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
    "log_interval": "log_every",
    "total_timesteps": "steps",
    "n_timesteps": "steps",
    "tensorboard_log": "out",
    "env_kwargs": "env_args",
    "verbose": "progress_bar",
    "reset_num_timesteps": "restart_schedules",
}
_REMARKS = {
    "exploration_fraction": "It counts steps.",
    "n_steps": "That is the steps of all environments together. Those of a return are 'n_step'.",
    "target_entropy": "It is the spread of a Gaussian with that entropy.",
    "log_std_init": "It is no logarithm.",
    "policy_kwargs": "Give its entries as settings, such as 'hidden' and 'activation'.",
    "policy": "The network is chosen from the observation space.",
    "device": "JAX takes a GPU if it has one.",
    **dict.fromkeys(
        ("use_sde", "sde_sample_freq", "clip_range_vf", "target_noise_clip", "ortho_init"),
        "Tolman has no equivalent.",
    ),
}


def translation(name: str, known: Collection[str]) -> str:
    """Sentences, with a leading space; else nothing. Of two equivalents, the `known` ones."""
    if name not in _EQUIVALENTS.keys() | _REMARKS.keys():
        return ""
    ours = _EQUIVALENTS.get(name, "").split()
    named = " or ".join(f"'{each}'" for each in [n for n in ours if n in known] or ours)
    first = f" That is Stable-Baselines3's name{f' for {named}' * bool(ours)}."
    return f"{first} {_REMARKS.get(name, '')}".rstrip()
