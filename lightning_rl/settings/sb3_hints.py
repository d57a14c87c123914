"""Our settings and calls, under the names of Stable-Baselines3, its contrib package and its zoo."""

from collections.abc import Collection
from typing import Any, NoReturn

from lightning_rl.core.errors import UsageError, suggest

_NOT_OFFERED = "nothing, as it is not offered"
_EPSILON = "model.epsilon, a schedule such as {start: 1, end: 0.05, steps: 10000}"
_BY_ENCODER = "model.encoder, or model.convolutions and model.image_features"
_OURS = {
    "learning_rate": "model.lr",
    "gamma": "model.gamma",
    "n_epochs": "model.epochs",
    "n_steps": "data.steps_per_round, over all environments; for DQN and SAC, model.n_step",
    "batch_size": "data.batch_size",
    "gae_lambda": "model.gae_lambda, of PPO",
    "clip_range": "model.clip_range, of PPO",
    "clip_range_vf": "model.value_clip_range",
    "normalize_advantage": "model.normalize_advantages",
    "ent_coef": "model.entropy_weight; for SAC, model.temperature and model.learn_temperature",
    "vf_coef": "model.value_weight",
    "max_grad_norm": "model.max_grad_norm",
    "target_kl": "model.target_kl, of PPO",
    "target_entropy": "model.target_entropy, of SAC",
    "tau": "model.target_tau",
    "target_update_interval": "model.target_sync_steps",
    "buffer_size": "data.buffer.capacity",
    "learning_starts": "data.warmup_steps",
    "train_freq": "data.steps_per_round, or data.episodes_per_round",
    "gradient_steps": "data.updates_per_round",
    **dict.fromkeys(["exploration_fraction", "exploration_initial_eps"], _EPSILON),
    "exploration_final_eps": _EPSILON,
    **dict.fromkeys(["replay_buffer_class", "rollout_buffer_class"], "data.buffer.class_path"),
    **dict.fromkeys(["replay_buffer_kwargs", "rollout_buffer_kwargs"], "data.buffer.init_args"),
    "optimize_memory_usage": "nothing: replay always stores an observation once",
    "policy": "nothing: the encoder follows from the observation space",
    "policy_kwargs": "model.hidden_sizes, model.activation and model.encoder",
    "net_arch": "model.hidden_sizes",
    "activation_fn": "model.activation, of PPO",
    "log_std_init": "model.log_std",
    "optimizer_class": "model.optimizer",
    "rms_prop_eps": "model.optimizer_kwargs.eps",
    "use_rms_prop": "model.optimizer",
    **dict.fromkeys(["features_extractor_class", "features_extractor_kwargs"], _BY_ENCODER),
    "n_quantiles": "model.quantiles",
    **dict.fromkeys(["total_timesteps", "n_timesteps"], "data.total_steps"),
    "env": "data.env; in Python, rl.RLDataModule(env)",
    "n_envs": "data.env.num_envs",
    "vec_env": "data.env.workers",
    "env_kwargs": "data.env.kwargs",
    "eval_env_kwargs": "evaluation.env.kwargs",
    "eval_env": "evaluation.env",
    **dict.fromkeys(["env_wrapper", "vec_env_wrapper"], "data.env.wrappers"),
    "frame_stack": "data.env.wrappers, with lightning_rl.FrameStack",
    "normalize": "model.normalize_observations and model.normalize_rewards",
    "normalize_kwargs": "model.normalize_observations and model.normalize_rewards",
    "norm_obs": "model.normalize_observations",
    "norm_reward": "model.normalize_rewards",
    **dict.fromkeys(["monitor_kwargs", "info_keywords"], "data.env.info_keys"),
    "seed": "seed_everything; in Python, pl.seed_everything",
    "device": "trainer.accelerator",
    "callback": "trainer.callbacks",
    **dict.fromkeys(["verbose", "progress_bar"], "trainer.enable_progress_bar"),
    **dict.fromkeys(["tensorboard_log", "tb_log_name", "log_folder"], "--run_dir"),
    **dict.fromkeys(["log_interval", "stats_window_size"], "logging.every_steps"),
    "eval_freq": "evaluation.every_steps",
    **dict.fromkeys(["n_eval_episodes", "eval_episodes"], "evaluation.episodes"),
    "reward_threshold": "evaluation.stop_at",
    "save_freq": "checkpoint.every_steps",
    "save_replay_buffer": "checkpoint.save_replay",
    "algo": "model.class_path, or --config",
    **dict.fromkeys(["use_sde", "sde_sample_freq", "use_sde_at_warmup"], _NOT_OFFERED),
    **dict.fromkeys(["use_expln", "squash_output", "full_std", "clip_mean"], _NOT_OFFERED),
    **dict.fromkeys(["ortho_init", "share_features_extractor", "n_critics"], _NOT_OFFERED),
    **dict.fromkeys(["action_noise", "noise_type", "noise_std"], "model.exploration_noise, of TD3"),
    "policy_delay": "model.policy_delay, of TD3",
    "target_policy_noise": "model.target_noise",
    "target_noise_clip": "model.target_noise_clip, of TD3",
    "top_quantiles_to_drop_per_net": "model.dropped_quantiles",
    "lstm_hidden_size": "model.memory_size",
    "goal_selection_strategy": "data.buffer.hindsight",
    "n_sampled_goal": "data.buffer.hindsight_share, which is n / (n + 1)",
}
_ZOO_ENTRY = "If this is a file of RL Baselines3 Zoo, give that id as data.env.id."


def instead_of(name: str, known: Collection[str]) -> str:
    """Return a sentence on what to write for a `name` that is not among the `known` ones."""
    if (ours := _OURS.get(name.replace("-", "_"))) is None or f"{name}s" in known:
        return suggest(name, known) + f" {_ZOO_ENTRY}" * ("-v" in name or name == "atari")
    if (key := ours.split()[0].rstrip(",;").rpartition(".")[2]) in known and "," not in ours:
        return f"Did you mean '{key}'? For Stable-Baselines3's {name}, use {ours}."
    return f"For Stable-Baselines3's {name}, use {ours}."


class Sb3Calls:
    """Answers the methods that its users try first, on a model or a policy."""

    def learn(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "For Stable-Baselines3's learn, call rl.train('ppo', env, steps=100_000), which "
            "returns the policy. rl.resume(run_dir, total_steps) continues a run, and "
            "warm_start=FILE starts a new one from what policy.save(FILE) wrote."
        )

    def predict(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "For Stable-Baselines3's predict, call policy.act(observation), which returns the "
            "action alone, or policy.act_batch. rl.train and rl.load_policy give a policy."
        )

    @classmethod
    def load(cls, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "For Stable-Baselines3's load, call rl.load_policy on a checkpoint, or rl.from_sb3 on "
            "one of its zip files."
        )
