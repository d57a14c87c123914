"""Starts the tests' programs as forks of a server that has imported torch, which takes seconds.

Once installed, this serves every `Popen` of our command, a script or a module of the tests, also
those that Lightning makes for ranks and a sweep for its members. The fork is a true child of its
caller, so signals, waits and exit statuses are real. A line with any flag for Python itself, such
as `runs.FRESH`, starts afresh.
"""

import ctypes
import gc
import importlib
import inspect
import io
import os
import pickle
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import cloudpickle

_ROOT = str(Path(__file__).resolve().parents[2])
_ENVIRONMENT = os.environ.copy()  # From before any test has changed it.
_MODULES = ("lightning_rl", "lightning_rl.__main__", "torch.distributed.run")
_IMPORTED = ("lightning_rl.cli.main", "torch._dynamo", "torch.utils.tensorboard", "pytest")
_PR_SET_CHILD_SUBREAPER, _LONGEST_MESSAGE = 36, 2**17
_start_afresh = subprocess.Popen._execute_child
_server = None


def install():
    if sys.platform == "linux":
        subprocess.Popen._execute_child = _start


def _is_served(line):
    match line:
        case [sys.executable, "-m", module, *_]:
            return module in _MODULES or module.startswith("tests.")
        case [sys.executable, script, *_]:
            return str(script).endswith(".py")
    return False


def _start(process, line, *rest):
    if not _is_served(line):
        return _start_afresh(process, line, *rest)
    given = inspect.signature(_start_afresh).bind(process, line, *rest).arguments
    job = {
        "line": list(map(str, line[1:])),
        "cwd": os.path.abspath(given["cwd"] or "."),
        "env": dict(given["env"] or os.environ),
        "prepare": given["preexec_fn"],
        "new_session": given["start_new_session"],
        "parent": os.getpid(),
    }
    ends = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
    process.pid = _ask(job, [own if end == -1 else end for own, end in enumerate(ends)])
    process._child_created = True
    pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
    return process._close_pipe_fds(*(given[name] for name in pipes))


def _ask(job, streams):
    """Return the id of a new process. The server leaves it an orphan, and this one adopts it."""
    global _server
    _server = _server or _new_server()
    _in_libc("prctl")(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        socket.send_fds(_server, [_pickled(job)], streams)
        pid, _ = int(_server.recv(32)), _server.recv(32)
        return pid
    finally:
        _in_libc("prctl")(_PR_SET_CHILD_SUBREAPER, 0)


def _in_libc(name):
    return getattr(ctypes.CDLL(None), name)


def _pickled(job):
    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, ctypes._CFuncPtr):  # A sweep's `preexec_fn` holds one.
                return _in_libc, (value.__name__,)
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(job)
    return file.getvalue()


def _new_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    program = f"from {__name__} import serve; serve({theirs.fileno()})"
    with theirs:
        subprocess.Popen(
            [sys.executable, "-c", program],
            cwd=_ROOT,
            env=_ENVIRONMENT | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        ).returncode = 0  # Nobody waits for it: it ends when its socket closes.
    return ours


def serve(descriptor):
    """Each program leaves a copy of its clean self behind, as the server of its own children."""
    global _server
    _preload()
    install()
    requests = socket.socket(fileno=descriptor)
    while True:
        job, streams = _fork_for_a_job(requests)
        _server, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            requests.close()
            return _run(streams, **job)
        _server.close()
        for stream in streams:
            os.close(stream)


def _preload():
    gc.disable()
    import lightning_rl as rl
    from lightning_rl.cli.configs import find_config
    from lightning_rl.cli.launching.fit import RunCLI, merged_config
    from lightning_rl.cli.parsing.yaml_reader import read_config
    from lightning_rl.training.trainer import quiet_lightning
    from tests.support import overheads

    for name in rl.__all__:
        getattr(rl, name)
    for module in _IMPORTED:
        importlib.import_module(module)
    with quiet_lightning():  # This builds the parsers.
        RunCLI(merged_config([read_config(find_config("dqn"))], []))
    buffer = rl.PrioritizedReplayBuffer(2, gamma=0.9, n_step=1, seed=0)  # This loads numba.
    buffer.add([0.0], [0], [0.0], [0.0], [False], [False])
    buffer.sample(1)
    overheads.cut()
    overheads.spare_lasting_objects()
    gc.enable()


def _fork_for_a_job(requests):
    """Serve until the socket closes. This returns only in a new process."""
    while True:
        message, streams, *_ = socket.recv_fds(requests, _LONGEST_MESSAGE, 3)
        if not message:
            os._exit(0)
        if not (middle := os.fork()):
            if pid := os.fork():
                requests.send(b"%d" % pid)
                os._exit(0)
            requests.close()
            return pickle.loads(message), streams
        os.waitpid(middle, 0)
        for stream in streams:
            os.close(stream)
        requests.send(b"adopted")


def _run(streams, line, cwd, env, prepare, new_session, parent):
    import numpy as np
    from lightning_fabric.utilities import rank_zero

    for own, stream in enumerate(streams):
        os.dup2(stream, own)
        os.close(stream)
    while os.getppid() != parent:
        os.kill(parent, 0)  # This fails once there is nobody left to wait for.
        time.sleep(0.001)
    if new_session:
        os.setsid()
    if prepare:
        prepare()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    # What an import would have taken from its own process.
    rank_zero.rank_zero_only.rank = rank_zero._get_rank() or 0
    np.random.seed()

    is_module = line[0] == "-m"
    first = cwd if is_module else os.path.dirname(os.path.abspath(line[0]))
    sys.path[:1] = [first, *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = line[is_module:]
    if is_module:
        runpy.run_module(line[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(line[0], run_name="__main__")
