"""What `speed.py` times: each task as we train it, and as Stable-Baselines3 and SBX do."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

WARMUP_STEPS, CAPACITY = 1024, 100_000
LR, TARGET_SYNC_STEPS, EPSILON_STEPS, FINAL_EPSILON = 1e-3, 512, 2000, 0.05

# What the peers do, where our defaults do more.
PLAIN = {"compile": False, "average_updates": None}
PLAIN |= dict.fromkeys(("normalize_observations", "normalize_images", "normalize_rewards"), False)
PLAIN_DQN = PLAIN | {"n_step": 1, "longest_hold": 1, "loss": "huber", "max_grad_norm": 10.0}
PLAIN_DQN |= dict.fromkeys(("double", "dueling", "normalize_layers"), False)
PLAIN_SAC = PLAIN | {"temperature": 1.0, "target_tau": 0.005, "n_step": 1, "epsilon": 0}
PLAIN_SAC |= {"act_on_mean": False, "critic_smoothing": 0.0}
PLAIN_PPO = PLAIN | {"gamma": 0.99, "lr": 3e-4, "kl_limit": None, "max_grad_norm": 0.5}
PLAIN_PPO |= {"normalize_advantages": True}


@dataclass(frozen=True)
class Workload:
    """A round is `steps` steps and then `updates` updates. The sides take turns every slice."""

    hidden_sizes: tuple[int, ...]
    batch_size: int
    updates: int
    steps: int
    total_steps: int
    slice_steps: int

    title, env_id, num_envs, plain = "", "CartPole-v1", 1, PLAIN

    def __str__(self) -> str:
        return (
            f"{self.title}, {'x'.join(map(str, self.hidden_sizes))}, batch {self.batch_size}, "
            f"{self.updates} updates per {self.steps} steps"
        )

    @property
    def first_timed_step(self) -> int:
        """The end of the first slice with updates, which may compile."""
        return (WARMUP_STEPS // self.slice_steps + 1) * self.slice_steps

    @property
    def timed_steps(self) -> int:
        return self.total_steps - self.first_timed_step

    def ours(self, **settings: Any) -> tuple[Any, Any]:
        """Return the algorithm, with these further `settings`, and its data module."""
        raise NotImplementedError

    def defaults(self) -> dict[str, Any]:
        """Return the settings that put the class's own defaults back in place of the plain ones."""
        usual = type(self.ours()[0])().settings
        return {name: usual[name] for name in self.plain}

    def theirs(self, peer: ModuleType, device: str = "cpu") -> Any:
        """Return the model of `stable_baselines3` or of `sbx`."""
        raise NotImplementedError

    def updates_of(self, theirs: Any) -> int:
        return theirs._n_updates

    def our_env(self) -> Any:
        import lightning_rl as rl

        return rl.EnvConfig(self.env_id, self.num_envs)

    def their_env(self) -> Any:
        from stable_baselines3.common.env_util import make_vec_env

        return make_vec_env(self.env_id, self.num_envs)


class Replayed(Workload):
    """Our replay is prioritized, and theirs uniform."""

    @property
    def capacity(self) -> int:
        return min(CAPACITY, 4 * self.total_steps)

    def our_data(self) -> Any:
        import lightning_rl as rl

        return rl.RLDataModule(
            self.our_env(),
            rl.PrioritizedReplayBuffer(self.capacity),
            total_steps=self.total_steps,
            warmup_steps=WARMUP_STEPS + 1,  # The peers start once they are past their warm-up.
            steps_per_round=self.steps,
            updates_per_round=self.updates,
            batch_size=self.batch_size,
        )

    def their_model(self, kind: Callable[..., Any], policy: str, **settings: Any) -> Any:
        return kind(
            policy,
            self.their_env(),
            learning_rate=LR,
            buffer_size=self.capacity,
            learning_starts=WARMUP_STEPS,
            batch_size=self.batch_size,
            train_freq=self.steps // self.num_envs,
            gradient_steps=self.updates,
            seed=0,
            **settings,
        )


class CartPoleDQN(Replayed):
    """The peers have only plain DQN, which makes one pass fewer in each update than double DQN."""

    title, policy, plain = "DQN on CartPole", "MlpPolicy", PLAIN_DQN

    def ours(self, **settings: Any) -> tuple[Any, Any]:
        import lightning_rl as rl

        model = rl.DQN(
            lr=LR,
            epsilon=rl.Schedule(1.0, FINAL_EPSILON, steps=EPSILON_STEPS),
            hidden_sizes=self.hidden_sizes,
            target_sync_steps=TARGET_SYNC_STEPS,
            **PLAIN_DQN | settings,
        )
        return model, self.our_data()

    def theirs(self, peer: ModuleType, device: str = "cpu") -> Any:
        return self.their_model(
            peer.DQN,
            self.policy,
            device=device,
            target_update_interval=TARGET_SYNC_STEPS,
            exploration_fraction=EPSILON_STEPS / self.total_steps,
            exploration_final_eps=FINAL_EPSILON,
            policy_kwargs={"net_arch": self.their_layers(peer)},
        )

    def their_layers(self, peer: ModuleType) -> list[int]:
        return list(self.hidden_sizes)


class GridDQN(CartPoleDQN):
    """One small convolution. Only `scaling.py` times it."""

    title, env_id, num_envs = "DQN on MinAtar", "MinAtar/Breakout-v1", 8


class PongDQN(CartPoleDQN):
    """Each side has its own standard preprocessing."""

    title, policy, env_id, num_envs = "DQN on Pong, Nature CNN", "CnnPolicy", "ALE/Pong-v5", 8

    def our_env(self) -> Any:
        import lightning_rl as rl

        kwargs = {"obs_type": "grayscale"}
        return rl.EnvConfig(self.env_id, self.num_envs, kwargs, wrappers=[rl.Atari])

    def their_env(self) -> Any:
        import ale_py  # noqa: F401
        from stable_baselines3.common.env_util import make_atari_env
        from stable_baselines3.common.vec_env import VecFrameStack

        games = make_atari_env(self.env_id, self.num_envs, seed=0, env_kwargs={"frameskip": 1})
        return VecFrameStack(games, 4)

    def their_layers(self, peer: ModuleType) -> list[int]:
        # Stable-Baselines3's Nature CNN ends in the layer of 512 already.
        return list(self.hidden_sizes) if peer.__name__ == "sbx" else []


class PendulumSAC(Replayed):
    title, env_id, plain = "SAC on Pendulum", "Pendulum-v1", PLAIN_SAC

    def ours(self, **settings: Any) -> tuple[Any, Any]:
        import lightning_rl as rl

        return rl.SAC(
            lr=LR, hidden_sizes=self.hidden_sizes, **PLAIN_SAC | settings
        ), self.our_data()

    def theirs(self, peer: ModuleType, device: str = "cpu") -> Any:
        layers = {"net_arch": list(self.hidden_sizes)}
        return self.their_model(peer.SAC, "MlpPolicy", policy_kwargs=layers, device=device)


class SmallSAC(PendulumSAC):
    """`rltools` builds a C++ program for these sizes, and steps the same Python environment."""

    def of_rltools(self) -> Any:
        import gymnasium as gym
        import rltools

        sizes = {"HIDDEN_DIM": self.hidden_sizes[0], "BATCH_SIZE": self.batch_size}
        program = rltools.SAC(
            lambda: gym.wrappers.RescaleAction(gym.make(self.env_id), -1, 1),
            enable_evaluation=False,
            STEP_LIMIT=self.total_steps,
            N_WARMUP_STEPS=WARMUP_STEPS,
            **{f"{part}_{name}": x for part in ("ACTOR", "CRITIC") for name, x in sizes.items()},
        )
        return program.State(0)


class CartPolePPO(Workload):
    title, num_envs, plain = "PPO on 8 CartPoles", 8, PLAIN_PPO

    @property
    def epochs(self) -> int:
        return self.updates * self.batch_size // self.steps

    def ours(self, **settings: Any) -> tuple[Any, Any]:
        import lightning_rl as rl

        model = rl.PPO(epochs=self.epochs, hidden_sizes=self.hidden_sizes, **PLAIN_PPO | settings)
        return model, rl.RLDataModule(
            self.our_env(),
            total_steps=self.total_steps,
            steps_per_round=self.steps,
            batch_size=self.batch_size,
        )

    def theirs(self, peer: ModuleType, device: str = "cpu") -> Any:
        return peer.PPO(
            "MlpPolicy",
            self.their_env(),
            n_steps=self.steps // self.num_envs,
            batch_size=self.batch_size,
            n_epochs=self.epochs,
            policy_kwargs={"net_arch": list(self.hidden_sizes)},
            device=device,
            seed=0,
        )

    def updates_of(self, theirs: Any) -> int:
        return theirs._n_updates * self.steps // self.batch_size  # They count epochs.


class ManyCartPolesPPO(CartPolePPO):
    """With `vectorized`, ours steps Gymnasium's batched CartPole. The peers step copies."""

    title, num_envs = "PPO on 256 CartPoles", 256


class TorchCartPolesPPO(CartPolePPO):
    """Ours steps the example's simulator in torch. The peers step copies."""

    title, num_envs = "PPO on 4,096 CartPoles", 4096

    def our_env(self) -> Any:
        import lightning_rl as rl

        return rl.EnvConfig("examples.torch_env.CartPoles", self.num_envs, vectorized=True)


class RecurrentPPO(CartPolePPO):
    """One LSTM of 64 that the actor and the critic share. Theirs cuts at episodes, ours at 32."""

    title = "PPO with an LSTM on 8 CartPoles"

    def ours(self, **settings: Any) -> tuple[Any, Any]:
        return super().ours(memory="lstm", memory_size=64, sequence_length=32, **settings)

    def theirs(self, peer: ModuleType, device: str = "cpu") -> Any:
        import sb3_contrib

        memory = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
        return sb3_contrib.RecurrentPPO(
            "MlpLstmPolicy",
            self.their_env(),
            n_steps=self.steps // self.num_envs,
            batch_size=self.batch_size,
            n_epochs=self.epochs,
            policy_kwargs={"net_arch": list(self.hidden_sizes)} | memory,
            device=device,
            seed=0,
        )


WORKLOADS = {
    "small": CartPoleDQN((64, 64), 32, updates=8, steps=32, total_steps=32_768, slice_steps=2048),
    "wide": CartPoleDQN(
        (256, 256), 64, updates=128, steps=256, total_steps=12_288, slice_steps=1024
    ),
    "ppo": CartPolePPO((64, 64), 256, updates=16, steps=1024, total_steps=65_536, slice_steps=4096),
    "memory": RecurrentPPO(
        (64, 64), 256, updates=16, steps=1024, total_steps=14_336, slice_steps=2048
    ),
    "many": ManyCartPolesPPO(
        (64, 64), 2048, updates=16, steps=8192, total_steps=294_912, slice_steps=16_384
    ),
    "torch": TorchCartPolesPPO(
        (64, 64), 4096, updates=128, steps=131_072, total_steps=655_360, slice_steps=131_072
    ),
    "sac": PendulumSAC((256, 256), 256, updates=8, steps=8, total_steps=1792, slice_steps=64),
    "small_sac": SmallSAC((64, 64), 100, updates=8, steps=8, total_steps=7168, slice_steps=512),
    "grid": GridDQN((128,), 32, updates=8, steps=32, total_steps=6144, slice_steps=512),
    "pong": PongDQN((512,), 32, updates=8, steps=32, total_steps=2048, slice_steps=128),
}
