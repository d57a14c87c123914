"""A run's folder after accidents: the same run, a notice, or a refusal that names the file."""

import errno
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.runs import SHORT

LINE = (
    *("fit", *SHORT, "--data.env.id", "tests.support.awkward_envs.Chatty"),
    *("--data.warmup_steps", "32", "--checkpoint.every_steps", "64"),
    *("--evaluation.every_steps", "64", "--logging.every_steps", "32"),
    *("--ckpt_path", "last", "--run_dir"),
)
FILES = (
    *("last.ckpt", "previous.ckpt", "best.ckpt", "state/128-*/rank0.pt"),
    *("state/128-*/rank0.replay", "config.yaml", "episodes.csv", "events.jsonl", "events.out.*"),
)
TRIALS = int(os.environ.get("DAMAGE_TRIALS", 6))


def fit(folder, steps=192, *flags):
    return main([*LINE, str(folder), "--data.total_steps", str(steps), *flags])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run of 128 steps, and the same one continued."""
    folder = tmp_path_factory.mktemp("stored")
    assert fit(folder / "half", 128) == 0
    shutil.copytree(folder / "half", folder / "whole")
    assert fit(folder / "whole") == 0
    return folder


@pytest.fixture
def run(stored):
    return Path(shutil.copytree(stored / "half", "run"))


def assert_as_undamaged(run, stored):
    runs.assert_same_run(run, stored / "whole")
    for name in ("events.jsonl", "config.yaml"):
        assert (run / name).read_bytes() == (stored / "whole" / name).read_bytes()


def flipped(data, rng):
    changed = bytearray(data)
    changed[rng.integers(len(data))] ^= 1 << rng.integers(8)
    return changed


def flipped_near_the_end(data, rng):
    """A zip file has its table of contents there."""
    start = max(0, len(data) - 1500)
    return data[:start] + flipped(data[start:], rng)


def cut(data, rng):
    return data[: rng.integers(len(data))]


def saved_again(data, rng):
    """As by an editor, a spreadsheet or a transfer in text mode."""
    ways = [
        data.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + data,
        data.rstrip(b"\n"),
        data + b"\n\n",
        data.decode(errors="replace").encode("utf-16"),
        data.replace(b".0,", b","),
        data.replace(b",", b";"),
    ]
    return ways[rng.integers(len(ways))]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", FILES)
@pytest.mark.parametrize("damage", [flipped, flipped_near_the_end, cut, saved_again])
def test_damage_is_harmless_or_named(stored, pattern, damage, caplog, capsys):
    for seed in range(TRIALS):
        run = Path(shutil.copytree(stored / "half", f"run{seed}"))
        (path,) = run.glob(pattern)
        data = damage(path.read_bytes(), np.random.default_rng([seed, FILES.index(pattern)]))
        path.unlink()  # It may be a hard link.
        path.write_bytes(data)
        caplog.clear()
        status, error = fit(run), capsys.readouterr().err
        if status:
            assert (status, path.name in error) == (2, True), error
        elif path.name not in caplog.text:
            assert_as_undamaged(run, stored)


@pytest.mark.parametrize("name", ["episodes.csv", "events.jsonl", "config.yaml"])
def test_a_file_saved_again_on_windows_is_the_same_file(run, stored, name, caplog):
    path = run / name
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert (fit(run), caplog.text) == (0, "")
    assert_as_undamaged(run, stored)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("episodes.csv", lambda data: data[:40] + b"\xff" + data[41:]),
        ("events.jsonl", lambda data: data[:70]),
    ],
)
def test_a_damaged_record_is_named_and_kept(run, stored, name, damage, caplog):
    (run / name).write_bytes(damaged := damage((run / name).read_bytes()))
    assert fit(run) == 0
    assert f"{name} is not as the run left it" in caplog.text
    (kept,) = run.glob("*.changed.*")
    assert kept.read_bytes() == damaged
    lines, whole = ((x / name).read_bytes().splitlines() for x in (run, stored / "whole"))
    assert (lines[0], lines[-10:]) == (whole[0], whole[-10:])


def test_a_tensor_marked_as_a_folder_is_damage(run, capsys):
    data = bytearray((run / "last.ckpt").read_bytes())
    with zipfile.ZipFile(run / "last.ckpt") as archive:
        name = next(x for x in archive.namelist() if x.endswith("/data/0"))
        entry = data.index(name.encode(), archive.start_dir) - 46
    data[entry + 38] |= 0x10
    (run / "last.ckpt").write_bytes(data)
    assert fit(run) == 2
    assert "last.ckpt is damaged" in capsys.readouterr().err


def test_records_without_a_checkpoint_are_not_wiped_by_another_config(run, capsys):
    for path in run.glob("*.ckpt"):
        path.unlink()
    before = [(run / name).read_bytes() for name in ("episodes.csv", "config.yaml")]
    assert fit(run, 128, "--model.gamma", "0.5") == 2
    assert "from a run with another config" in capsys.readouterr().err
    assert [(run / name).read_bytes() for name in ("episodes.csv", "config.yaml")] == before
    assert fit(run, 128) == 0


@pytest.mark.parametrize(
    ("line", "denied"),
    [
        ("test --ckpt_path run/last.ckpt", "last.ckpt"),
        ("fit --ckpt_path run/last.ckpt", "last.ckpt"),
        ("fit --ckpt_path run/last.ckpt", "rank0.replay"),
        ("plot run --out a.png", "episodes.csv"),
        ("plot run --out a.png", "a.png.{pid}.tmp"),
    ],
)
def test_a_missing_permission_is_named(run, line, denied, monkeypatch, capsys):
    """Root may open anything, so the refusal is played."""
    real = open

    def refusing(file, *args, **kwargs):
        if str(file).endswith(denied.format(pid=os.getpid())):
            raise PermissionError(errno.EACCES, "Permission denied", str(file))
        return real(file, *args, **kwargs)

    monkeypatch.setattr("io.open", refusing)
    assert main([*line.split(), *["--allow_import", "tests.support"] * ("plot" not in line)]) == 2
    error = capsys.readouterr().err
    assert "Permission denied" in error
    assert not any(word in error for word in ("damaged", "resume"))
