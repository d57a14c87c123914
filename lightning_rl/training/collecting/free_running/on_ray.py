"""Crews as Ray actors. One that is lost is replaced, and plays again from its last state."""

import pickle
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import cloudpickle
import torch

import lightning_rl
from lightning_rl.core.errors import RunError, UsageError, describe, notices
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.workers.recipe import follow_recipe, recipe_of
from lightning_rl.settings.variables import names_in
from lightning_rl.system import cluster
from lightning_rl.training.collecting.free_running.crew import Crew, Share

_KEY = "data.env.cluster"
# An environment that crashes its process does so again each time that its fragment is played.
_MOST_LOSSES_IN_A_ROW = 3
_SECONDS_TO_CLOSE = 5


class _Host:
    """A crew in a Ray actor."""

    def __init__(self, recipe: bytes, version: str) -> None:
        torch.set_num_threads(1)
        self._recipe, self._version = recipe, version
        self._crew: Crew | None = None

    def answer(self, call: bytes) -> tuple[Any, bytes | None]:
        """Also return the call that would bring a new crew to where this one now stands."""
        if (refusal := cluster.other_version(self._version)) is not None:
            return refusal, None
        try:
            self._crew = self._crew or Crew(*follow_recipe(self._recipe))
            method, *arguments = pickle.loads(call)
        except Exception as error:
            cause = f"The environment or the model cannot be made on the cluster: {describe(error)}"
            return UsageError(f"{cause}. Install what it needs on every node."), None
        result = self._crew.answer(method, *arguments)
        if isinstance(result, Exception) or not self._crew.has_started:
            return result, None
        state = result if method == "state_dict" else self._crew.answer("state_dict")
        if isinstance(state, Exception):
            return state, None
        return result, cloudpickle.dumps(("load_state_dict", state))

    def close(self) -> None:
        if self._crew is not None:
            self._crew.close()


class _Post:
    """The place of one crew, with all that it takes to fill it again."""

    def __init__(self, ray: Any, recipe: bytes) -> None:
        self._ray, self._recipe = ray, recipe
        self._restoring: bytes | None = None
        self._calls, self._answers = deque[Any](), deque[Any]()
        self.actor = self._new_actor()

    def _new_actor(self) -> Any:
        # It reserves no core, so that there is always a node on which to replace it. But it asks
        # for a byte, since Ray puts an actor that asks for nothing on a node drawn at random.
        options = {"num_cpus": 0, "memory": 1, "scheduling_strategy": "SPREAD"}
        return self._ray.remote(**options)(_Host).remote(self._recipe, lightning_rl.__version__)

    def send(self, call: Any) -> None:
        self._calls.append(call)
        self._answers.append(self.actor.answer.remote(call))

    def receive(self) -> Any:
        errors = self._ray.exceptions
        for losses in range(_MOST_LOSSES_IN_A_ROW + 1):
            try:
                if losses:
                    self._replace()
                result, restoring = self._ray.get(self._answers[0])
                break
            except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
                if getattr(error, "actor_init_failed", False):
                    raise cluster.cannot_start(error) from error
                cause = cluster.gist(error)
            except errors.RayError as error:
                raise RunError(f"The cluster has failed: {cluster.gist(error)}") from error
        else:
            raise RunError(f"A worker on the cluster was lost {losses + 1} times in a row: {cause}")
        self._calls.popleft()
        self._answers.popleft()
        self._restoring = restoring or self._restoring
        return result

    def _replace(self) -> None:
        notices.warning("A worker on the cluster was lost. Another plays its steps again.")
        self._ray.kill(self.actor)
        self.actor = self._new_actor()
        if self._restoring is not None:
            reasons, _ = self._ray.get(self.actor.answer.remote(self._restoring))
            if isinstance(reasons, Exception):
                raise reasons
            for reason in dict.fromkeys(reasons):
                notices.warning("Its episode was closed as truncated, as %s.", reason)
        self._answers = deque(map(self.actor.answer.remote, self._calls))


class CrewsOnRay:
    def __init__(self, config: EnvConfig, shares: Sequence[Share]) -> None:
        assert config.cluster is not None
        # Only a process of its own can be ended when a simulator hangs in compiled code.
        own = replace(config, workers=int(config.step_timeout is not None), cluster=None)
        recipes = [recipe_of(own, share) for share in shares]
        variables = names_in([config.kwargs, config.wrappers])
        self._posts: list[_Post] = []
        with ExitStack() as opened:
            self._ray = opened.enter_context(cluster.connected(_KEY, config.cluster, variables))
            opened.callback(self._dismiss)
            self._posts.extend(_Post(self._ray, recipe) for recipe in recipes)
            self._opened = opened.pop_all()

    def send(self, call: bytes) -> None:
        stored = self._ray.put(call)  # It then crosses to each node once.
        for post in self._posts:
            post.send(stored)

    def receive(self) -> list[Any]:
        return [post.receive() for post in self._posts]

    def close(self) -> None:
        self._opened.close()

    def _dismiss(self) -> None:
        if closing := [post.actor.close.remote() for post in self._posts]:
            self._ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
        for post in self._posts:
            self._ray.kill(post.actor)
