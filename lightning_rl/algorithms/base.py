"""The base of every algorithm: the settings that all share, and what is built from those.

The members that a subclass gives are declared in `training/learner.py`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
from torch import nn

from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces, without_keys
from lightning_rl.networks.encoders import Encoder, has_vectors
from lightning_rl.networks.frozen import keep_eval_mode
from lightning_rl.networks.scaling.reward_scales import CenteredScale, RewardScale
from lightning_rl.networks.vision.images import CHANNEL_ORDERS, ImagePlan
from lightning_rl.settings import checks
from lightning_rl.settings.checks import AUTO
from lightning_rl.settings.class_paths import ClassSpec
from lightning_rl.settings.defaults import recording_settings
from lightning_rl.settings.sb3_hints import Sb3Calls
from lightning_rl.training import compatibility
from lightning_rl.training.agents.separate import add_peers
from lightning_rl.training.context import data_of
from lightning_rl.training.module.hooks import LightningHooks
from lightning_rl.training.saving import weights


class Algorithm(LightningHooks, Sb3Calls):
    """A subclass gives its networks, its way to act and its losses; the loop does the rest.

    Its constructor's arguments are recorded for checkpoints, so they should be plain values.

    Args:
        gamma: The discount.
        n_step: Rewards summed before a target bootstraps.
        compile: Compile the whole update. It needs a C++ compiler, and takes a while at the start.
            "auto" does so on a CPU, if there is a compiler and the run is long enough to gain.
        encoder: A module of your own in place of the encoder chosen from the observation space:
            `{class_path: ..., init_args: {...}}` or a class. It is given the space first.
        channels: Where images have their channels: "auto", "first", "last", or "none" to flatten.
        convolutions: The layers that read an image, each as [channels, kernel, stride]. By default
            the Nature CNN, or one small layer for a tiny grid.
        image_features: The width of a fully connected layer after each image's convolutions.
        roles: Where agents share a policy, up to this many have their own weights in its first
            layer. Told only its number, each is slow to learn a part that differs from the others'.
        normalize_observations: Standardise vector observations by their running statistics. "auto"
            does so where there are any, unless the `encoder` is your own.
        clip_observations: If set, standardised numbers are cut to this size. Otherwise those past
            10 grow by their logarithm.
        normalize_images: Standardise each pixel likewise, so that small moving things stand out.
            "auto" only rescales an image that is far dimmer or brighter than its space suggests.
        normalize_rewards: Learn from rewards divided by their running size. Values are still given
            in the game's units. "auto" does so unless another setting is in those units.
        center_rewards: With that, also take a running baseline off the values, so that an offset
            in the rewards does not matter either.
        average_updates: The policy that is evaluated and saved is the average of the weights over
            about this many updates, or over the last tenth of the run if that is less. None gives
            the latest weights.
        warm_start: A checkpoint whose weights a new run starts from.

    Examples:
        >>> model: rl.Algorithm = rl.DQN(gamma=0.9, n_step=3, normalize_rewards=True)
    """

    # Whether "auto" leaves well scaled observations alone, since a random prior grows with them.
    keeps_good_units: ClassVar[bool] = False
    # Whether the layers that read an image are normalised.
    layer_norm: ClassVar[bool] = False
    # Whether it explores by the values that untried actions start with.
    starts_optimistic: ClassVar[bool] = False
    # Whether one of its settings is a return, which scaled rewards would give another meaning.
    has_setting_in_reward_units = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = recording_settings(cls.__init__)  # type: ignore[method-assign]

    @recording_settings
    def __init__(
        self,
        *,
        gamma: float = 0.99,
        n_step: int = 1,
        compile: bool | str = AUTO,
        encoder: dict[str, Any] | str | type | None = None,
        channels: str = "auto",
        convolutions: Sequence[Sequence[int]] | None = None,
        image_features: int | None = None,
        roles: int = 1,
        normalize_observations: bool | str = AUTO,
        clip_observations: float | None = None,
        normalize_images: bool | str = AUTO,
        normalize_rewards: bool | str = AUTO,
        center_rewards: bool = True,
        average_updates: int | None = 2000,
        warm_start: str | None = None,
    ) -> None:
        super().__init__()
        self.gamma = checks.number("model.gamma", gamma, low=0, high=1)
        self.n_step = checks.count("model.n_step", n_step)
        self._compile = checks.flag_or_auto("model.compile", compile)
        self.compiled = self._compile is True
        self.warm_start = warm_start
        self._encoder = encoder
        self.channel_order = checks.choice("model.channels", channels, CHANNEL_ORDERS)
        self._images = ImagePlan(convolutions, image_features, normalize_images, self.layer_norm)
        self._roles = checks.count("model.roles", roles)
        given = {"normalize_observations": normalize_observations}
        given |= {"normalize_rewards": normalize_rewards}
        scaling = weights.scaling_for(given, warm_start)
        self.settings |= {name: x for name, x in scaling.items() if x != given[name]}
        self._normalize, self._scales_rewards = scaling.values()
        self._clip_observations = checks.limit("model.clip_observations", clip_observations)
        self._centers_rewards = checks.flag("model.center_rewards", center_rewards)
        self.average_updates = checks.optional_count("model.average_updates", average_updates)
        self.hparams.update(self.settings)

    def updates_in(self, batch: Batch) -> int:
        """Return how many minibatches the `batch` given to `prepare` holds."""
        return len(batch.weight) // data_of(self.trainer).batch_size

    def make_encoder(self, *, for_acting: bool = False) -> Encoder:
        """Return a new encoder, as the settings ask for. One for acting lacks `critic_keys`."""
        assert self.spaces is not None, "Encoders are made in build()."
        unseen = self.critic_keys if for_acting else ()
        space, custom = without_keys(self.spaces.observation, unseen), None
        if self._encoder is not None:
            spec = ClassSpec.parse("model.encoder", self._encoder, nn.Module)
            custom = spec.build("model.encoder", space)
            keep_eval_mode(custom)
        else:
            custom = self.own_encoder(space)
        is_apt = custom is None and has_vectors(space, self.channel_order)
        agents = 1 if self.spaces.agents is None else len(self.spaces.agents.names)
        return Encoder(
            self.spaces.observation,
            channels=self.channel_order,
            normalize=self._normalize if is_apt else self._normalize is True,
            starts_on=not self.keeps_good_units,
            clip=self._clip_observations,
            staged=self.on_policy,
            images=self._images,
            custom=custom,
            unseen=unseen,
            roles=min(self._roles, agents) if for_acting or not self.critic_keys else 1,
        )

    def own_encoder(self, space: gym.Space[Any]) -> nn.Module | None:
        """Return what reads this space better for this algorithm than the usual encoder."""
        return None

    @property
    def centers_rewards(self) -> bool:
        """A setting that is a return would lose its meaning under a baseline."""
        return self._centers_rewards and not self.has_setting_in_reward_units

    def build_for(self, spaces: Spaces) -> None:
        if self.spaces is not None:
            compatibility.check_same_spaces(self.spaces, spaces)
            return
        compatibility.check_action_space(type(self), spaces.action)
        self.spaces = spaces
        is_apt = not self.has_setting_in_reward_units
        if self._scales_rewards is True or (self._scales_rewards == AUTO and is_apt):
            self.reward_scale = self.make_reward_scale(spaces)
        try:
            self.build(spaces)
            add_peers(self, spaces)
        except BaseException as error:
            self.spaces = None
            if isinstance(error, RuntimeError) and "allocate memory" in str(error):
                raise UsageError("The networks do not fit in memory. Make them smaller.") from error
            raise
        if self.training:  # Or else the user has switched the whole model.
            keep_eval_mode(self)
        self.eval()

    def make_reward_scale(self, spaces: Spaces) -> RewardScale:
        if not self.centers_rewards:
            return RewardScale(if_needed=self._scales_rewards == AUTO)
        objectives = spaces.objectives if self.vector_reward else 1
        return CenteredScale(
            self.gamma, objectives, of_returns=self.on_policy, optimistic=self.starts_optimistic
        )
