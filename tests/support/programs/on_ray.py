"""The program behind `test_cluster.py`. It runs where loopback is the only network.

Each check runs by itself, and its failure or None is written to `outcomes.json`.
"""

import fcntl
import json
import logging
import os
import socket
import struct
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.system.cluster import kept_private
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.uneven import children, delayed

_SIOCSIFFLAGS, _IFF_UP, _PATIENCE, _TRIES = 0x8914, 1, 300, 10


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `unshare -n`."
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def lengthen_rays_waits():
    """A busy machine takes longer to start a node or a worker than Ray allows."""
    seconds = ("worker_register_timeout_seconds", "raylet_start_wait_time_s")
    os.environ.update({f"RAY_{name}": str(_PATIENCE) for name in seconds})
    milliseconds = ("agent_register_timeout_ms", "health_check_timeout_ms")
    os.environ.update({f"RAY_{name}": str(1000 * _PATIENCE) for name in milliseconds})
    import ray

    ray.init = until_started(ray.init)


def until_started(start):
    """A node has fixed limits on its start too, which only another try gets past."""

    def try_again(*arguments, **options):
        for _ in range(_TRIES):
            before = set(children(""))
            try:
                return start(*arguments, **options)
            except Exception as error:
                if "timed out" not in str(error).lower():
                    raise
            for process in set(children("")) - before:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        return start(*arguments, **options)

    return try_again


def train(run_dir, *callbacks, env=delayed, ckpt_path=None, **settings):
    env = rl.EnvConfig(env, 4, lockstep=False, **settings)
    model = small_dqn(longest_hold=8)
    return runs.train(
        model, env, run_dir=run_dir, total_steps=320, callbacks=callbacks, ckpt_path=ckpt_path
    )


class At(rl.Listener):
    """Does something once, in mid-run."""

    def __init__(self, step, action):
        self.step, self.action, self.is_done = step, action, False

    def on_steps(self, trainer, steps):
        if not self.is_done and trainer.lightning_module.clock.steps >= self.step:
            self.is_done = True
            self.action()


def wait_until_gone(word):
    deadline = time.monotonic() + _PATIENCE
    while left := children(word):
        assert time.monotonic() < deadline, left
        time.sleep(0.2)


def refusals():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(rl.UsageError, match=f"data.env.cluster={address} cannot be reached"):
            train(None, cluster=address)
    lock = threading.Lock()
    with pytest.raises(rl.UsageError, match="cannot be sent to a worker: TypeError"):
        train(None, env=lambda: lock and delayed(), cluster="local")


def local():
    def look():
        listening = {x.laddr.ip for x in psutil.net_connections() if x.status == "LISTEN"}
        assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}, listening
        assert not children("dashboard.py")  # It would ask the clouds' metadata services.
        (actor,) = children("ray::_Host")
        assert actor.environ()["RAY_USAGE_STATS_ENABLED"] == "0"

    train("moved", looking := At(64, look), runs.StopAfter(9), cluster="local", workers=1)
    assert looking.is_done
    wait_until_gone("ray")
    runs.assert_same_run("here", train("moved", ckpt_path="last"))


def lost_node(nodes):
    def remove():
        ids = {x.pid for x in children("ray::_Host")}
        for node in list(nodes.worker_nodes):
            raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
            if ids & {x.pid for x in raylet.children(recursive=True)}:
                nodes.remove_node(node, allow_graceful=False)
                return

    for _ in range(2):
        until_started(nodes.add_node)(num_cpus=1)
    with patch.object(logging.getLogger("lightning_rl"), "warning") as warned:
        there = train("there", At(160, remove), cluster=nodes.address, workers=2)
    assert len(nodes.worker_nodes) == 1
    assert {x.args[0] for x in warned.call_args_list} == {
        "A worker on the cluster was lost. Another plays its steps again."
    }
    runs.assert_same_run("here", there)
    wait_until_gone("ray::_Host")


def sweep(nodes):
    line = [
        "sweep",
        *runs.SHORT,
        "--seeds=1",
        f"--cluster={nodes.address}",
        "--data.total_steps=64",
    ]
    with patch("lightning_rl.__version__", "0.0"):
        assert main([*line, "--run_dir=old"]) == 2
    assert not Path("old/seed=0/last.ckpt").exists()
    assert main([*line, "--run_dir=sweep"]) == 0
    assert 64 <= runs.clock("sweep/seed=0")["steps"] < 640


def tune(nodes):
    line = ["tune", *runs.SHORT, "--data.total_steps=200", "--space", "model.lr=log(1e-4,1e-2)"]
    counts = ["--trials=1", "--finalists=1", "--seeds=1"]
    assert main([*line, *counts, f"--cluster={nodes.address}", "--run_dir=tune"]) == 0
    assert "lr:" in Path("tune/best.yaml").read_text()


def run_checks(names):
    outcomes = {}

    def check(function, *arguments):
        if function.__name__ in names:
            try:
                outcomes[function.__name__] = function(*arguments)
            except (Exception, pytest.fail.Exception):
                outcomes[function.__name__] = traceback.format_exc()
            Path("outcomes.json").write_text(json.dumps(outcomes))

    train("here")
    check(refusals)
    check(local)
    if not {"lost_node", "sweep", "tune"} & set(names):
        return
    with kept_private():
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            until_started(nodes.add_node)(num_cpus=1)
            check(sweep, nodes)
            check(tune, nodes)
            check(lost_node, nodes)
        finally:
            nodes.shutdown()


if __name__ == "__main__":
    raise_loopback()
    lengthen_rays_waits()
    # A socket's path must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        run_checks(sys.argv[1:])
