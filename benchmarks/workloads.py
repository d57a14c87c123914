"""What `speed.py` times: each task as we train it, and as Stable-Baselines3 does."""

from dataclasses import dataclass
from typing import Any

WARMUP_STEPS, CAPACITY = 1024, 100_000
LR, TARGET_SYNC_STEPS, EPSILON_STEPS, FINAL_EPSILON = 1e-3, 512, 2000, 0.05


@dataclass(frozen=True)
class Workload:
    """The sides take turns every `slice_steps`."""

    total_steps: int
    slice_steps: int

    sides = ("sb3", "eager", "compiled")

    def ours(self, *, compiled: bool) -> tuple[Any, Any]:
        """Return the algorithm and its data module."""
        raise NotImplementedError

    def theirs(self) -> Any:
        raise NotImplementedError

    def updates_of(self, theirs: Any) -> int:
        return theirs._n_updates


@dataclass(frozen=True)
class CartPoleDQN(Workload):
    """Ours is double DQN with prioritized replay, and theirs plain DQN with uniform replay."""

    hidden_sizes: tuple[int, ...]
    batch_size: int
    updates: int
    steps: int

    task, policy, num_envs = "CartPole", "MlpPolicy", 1

    def __str__(self) -> str:
        return (
            f"DQN on {self.task}, {'x'.join(map(str, self.hidden_sizes))}, batch "
            f"{self.batch_size}, {self.updates} updates per {self.steps} steps"
        )

    def our_env(self) -> Any:
        return "CartPole-v1"

    def their_env(self) -> Any:
        return "CartPole-v1"

    def ours(self, *, compiled: bool) -> tuple[Any, Any]:
        import lightning_rl as rl

        model = rl.DQN(
            lr=LR,
            epsilon=rl.Schedule(1.0, FINAL_EPSILON, steps=EPSILON_STEPS),
            hidden_sizes=self.hidden_sizes,
            target_sync_steps=TARGET_SYNC_STEPS,
            compile=compiled,
        )
        return model, rl.RLDataModule(
            self.our_env(),
            rl.PrioritizedReplayBuffer(min(CAPACITY, 4 * self.total_steps)),
            total_steps=self.total_steps,
            warmup_steps=WARMUP_STEPS + 1,  # Stable-Baselines3 starts once it is past its warm-up.
            steps_per_round=self.steps,
            updates_per_round=self.updates,
            batch_size=self.batch_size,
        )

    def theirs(self) -> Any:
        from stable_baselines3 import DQN

        return DQN(
            self.policy,
            self.their_env(),
            learning_rate=LR,
            buffer_size=min(CAPACITY, 4 * self.total_steps),
            learning_starts=WARMUP_STEPS,
            batch_size=self.batch_size,
            train_freq=self.steps // self.num_envs,
            gradient_steps=self.updates,
            target_update_interval=TARGET_SYNC_STEPS,
            exploration_fraction=EPSILON_STEPS / self.total_steps,
            exploration_final_eps=FINAL_EPSILON,
            # Their Nature CNN ends in the layer of 512 already.
            policy_kwargs={"net_arch": list(self.hidden_sizes) if self.num_envs == 1 else []},
            device="cpu",
            seed=0,
        )


class PongDQN(CartPoleDQN):
    """Each side has its own standard preprocessing."""

    task, policy, num_envs = "Pong, Nature CNN", "CnnPolicy", 8
    sides = ("sb3", "eager")

    def our_env(self) -> Any:
        import lightning_rl as rl

        kwargs = {"obs_type": "grayscale"}
        return rl.EnvConfig("ALE/Pong-v5", self.num_envs, kwargs, wrappers=[rl.Atari])

    def their_env(self) -> Any:
        import ale_py  # noqa: F401
        from stable_baselines3.common.env_util import make_atari_env
        from stable_baselines3.common.vec_env import VecFrameStack

        games = make_atari_env("ALE/Pong-v5", self.num_envs, seed=0, env_kwargs={"frameskip": 1})
        return VecFrameStack(games, 4)


class CartPolePPO(Workload):
    num_envs, rollout, batch_size, epochs = 8, 8 * 128, 256, 4

    def __str__(self) -> str:
        return "PPO on CartPole, 64x64 stacks, rollout 8 x 128, minibatch 256, 4 epochs"

    def ours(self, *, compiled: bool) -> tuple[Any, Any]:
        import lightning_rl as rl

        return rl.PPO(epochs=self.epochs, compile=compiled), rl.RLDataModule(
            rl.EnvConfig("CartPole-v1", self.num_envs),
            total_steps=self.total_steps,
            steps_per_round=self.rollout,
            batch_size=self.batch_size,
        )

    def theirs(self) -> Any:
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env

        return PPO(
            "MlpPolicy",
            make_vec_env("CartPole-v1", self.num_envs),
            n_steps=self.rollout // self.num_envs,
            batch_size=self.batch_size,
            n_epochs=self.epochs,
            device="cpu",
            seed=0,
        )

    def updates_of(self, theirs: Any) -> int:
        return theirs._n_updates * self.rollout // self.batch_size  # It counts epochs.


WORKLOADS = {
    "small": CartPoleDQN(40_960, 2048, (64, 64), batch_size=32, updates=8, steps=32),
    "wide": CartPoleDQN(16_384, 2048, (256, 256), batch_size=64, updates=128, steps=256),
    "ppo": CartPolePPO(81_920, 4096),
    "pong": PongDQN(2560, 256, (512,), batch_size=32, updates=8, steps=32),
}
