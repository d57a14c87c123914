"""A save writes only what is new in replay."""

import shutil

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.buffers import chunks
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn

CHUNK_BYTES = 4096


class Wide(tiny_envs.Tiny):
    observation_space = gym.spaces.Box(0, 1, (64,))

    def observe(self):
        return self.np_random.random(64, np.float32)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", CHUNK_BYTES)


def train(folder, *callbacks, steps=960):
    callbacks = [*callbacks, rl.Checkpointer(every_steps=32)]
    data = {"buffer": rl.PrioritizedReplayBuffer(500), "total_steps": steps, "updates_per_round": 1}
    return runs.train(
        small_dqn(), Wide, run_dir=folder, ckpt_path="last", callbacks=callbacks, **data
    )


def test_each_save_writes_about_its_new_steps(monkeypatch):
    written, link_or_write = [], chunks.Ledger._link_or_write

    def counted(ledger, path, version, chunk):
        saved = link_or_write(ledger, path, version, chunk)
        written.append(chunk.nbytes * (path.stat().st_nlink == 1))
        return saved

    monkeypatch.setattr(chunks.Ledger, "_link_or_write", counted)
    run = train("run")
    whole = sum(x.stat().st_size for x in run.glob("state/*/rank0.chunks/*"))
    assert whole >= 500 * 64 * 4
    assert sum(written) < 5 * whole  # Thirty saves of all of it would make 22 times.


@pytest.mark.parametrize("has_links", [True, False])
def test_a_copied_run_resumes_exactly_after_the_ring_has_wrapped(has_links, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(chunks.os, "link", refuse)
    shutil.copytree(train("stopped", runs.StopAfter(40)), "copy")
    shutil.rmtree("stopped")
    assert 500 < runs.clock("copy")["steps"] < 960
    runs.assert_same_run(train("straight"), train("copy"))


@pytest.mark.parametrize("spoil", [lambda x: x.unlink(), lambda x: x.write_bytes(b"0" * 9)])
def test_a_lost_or_damaged_chunk_is_named(spoil):
    folder = runs.checkpoint(run := train("run", steps=128))["rank_state"]["folder"]
    spoil(chunk := next((run / folder / "rank0.chunks").iterdir()))
    with pytest.raises(rl.UsageError, match=chunk.name):
        train("run")
