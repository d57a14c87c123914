"""A save writes only what is new in replay."""

import os
import re
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.buffers.saving import chunks
from lightning_rl.cli.main import main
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


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_advice_for_a_damaged_chunk_works(is_shared, caplog):
    folder = runs.checkpoint(run := train("run", steps=128))["rank_state"]["folder"]
    parts = sorted((run / folder / "rank0.chunks").iterdir())
    next(x for x in parts if (x.stat().st_nlink > 1) == is_shared).write_bytes(b"damaged")
    with pytest.raises(rl.UsageError) as caught:
        train("run")
    advice, _, line = str(caught.value).rpartition("\n")
    if is_shared:
        Path(re.search(r"delete (\S+),", advice)[1]).unlink()
    assert ("previous.ckpt" in line) != is_shared
    assert main([*shlex.split(line)[1:], "--data.total_steps", "256"]) == 0
    assert (runs.clock(run)["steps"], "not exact" in caplog.text) == (256, is_shared)


def test_shuffled_logged_rows_are_written_once_also_across_a_resume():
    rng, rows, files = np.random.default_rng(0), 5000, {}
    logs = {x: rng.random((rows, 64), np.float32) for x in ("observations", "next_observations")}
    logs |= {x: np.zeros(rows, bool) for x in ("terminations", "truncations")}
    logs |= {"actions": np.zeros(rows, int), "rewards": np.ones(rows)}

    class Sizes(rl.Checkpointer):
        def save(self, trainer):
            super().save(trainer)
            for path in filter(Path.is_file, trainer.run_dir.glob("state/**/*")):
                if path.suffix != ".pt" and (inode := path.stat().st_ino) not in files:
                    files[inode] = path.stat().st_size
                    os.link(path, f"held{inode}")  # So that its number is not used again.

    for updates in (96, 160):
        data = {"dataset": logs, "total_updates": updates, "total_steps": None}
        runs.train(
            small_dqn(), Wide, run_dir="run", ckpt_path="last", callbacks=[Sizes(32)], **data
        )
    # Each row has both of its observations, and the room for the second grows by halves.
    assert 2 <= sum(files.values()) / logs["observations"].nbytes < 2.8
