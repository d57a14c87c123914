"""A user's buffer, which has only what `rl.Buffer` demands."""

import lightning_rl as rl


class OwnBuffer(rl.Buffer):
    """It takes row m for environment m % N's, and would learn from any row that it is given."""

    def __init__(self, capacity: int = 100):
        self.capacity, self.kept = capacity, rl.PrioritizedReplayBuffer(capacity)

    def __len__(self):
        return len(self.kept)

    def attach(self, needs):
        assert not (needs.held_out or needs.follows or needs.inner_steps or needs.sequences)
        self.kept.attach(needs)

    def extend(self, steps, num_envs):
        self.kept.extend(rl.Steps(**vars(steps) | {"valid": None, "stream": None}), num_envs)

    def begin(self, seed, updates):
        self.kept.begin(seed, updates)

    def end_episodes(self, envs=None):
        self.kept.end_episodes(envs)

    def can_sample(self, batch_size):
        return self.kept.can_sample(batch_size)

    def drawable(self, sampler="default"):
        return self.kept.drawable(sampler)

    def sample_many(self, count, batch_size, sampler="default"):
        return self.kept.sample_many(count, batch_size, sampler)

    def update_priorities(self, index, errors, sampler="default"):
        self.kept.update_priorities(index, errors, sampler)

    def metrics(self):
        return {}

    def settings(self):
        return {"capacity": self.capacity}

    def check_resumes(self, saved_settings):
        assert saved_settings == self.settings()

    def state_dict(self):
        return self.kept.state_dict()

    def load_state_dict(self, state):
        self.kept.load_state_dict(state)

    def save(self, file):
        self.kept.save(file)

    def load(self, file):
        self.kept.load(file)
