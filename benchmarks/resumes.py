"""Whether a stop in the first three episodes gives the same run, for every installed Gymnasium id.

    python benchmarks/resumes.py [--only CartPole-v1 'MinAtar/*'] [--stops 5]

Each id plays at random. At several points of each episode its state goes through a checkpoint's
encoding into a new copy, which must then make the same steps to the end of the next episodes, or
say that it cannot. It exits with 1 if any differs in silence.
"""

import argparse
import fnmatch
import warnings
from collections import defaultdict
from contextlib import suppress

import gymnasium as gym

import lightning_rl as rl
from lightning_rl.envs.building.inspection import read_spaces
from lightning_rl.envs.building.optional_packages import load_extra
from lightning_rl.envs.resume_check import Trial

EXACT, SAID, SILENT, UNUSABLE = (
    "exact",
    "says that it is not exact",
    "DIFFERS IN SILENCE",
    "not made",
)
ONE_ID_AN_EXTRA = ("ALE/Pong-v5", "MinAtar/", "bsuite/", "mo-", "SuperMarioBros")
STEPS = range(200, 4000)


def installed_ids() -> list[str]:
    for name in ONE_ID_AN_EXTRA:
        with suppress(rl.UsageError):
            load_extra(name)
    is_atari = {name: "ale_py" in str(spec.entry_point) for name, spec in gym.registry.items()}
    return [name for name in gym.registry if name == "ALE/Pong-v5" or not is_atari[name]]


def outcome(env_id: str, stops: int = 5) -> tuple[str, str]:
    config = rl.EnvConfig(env_id)
    try:
        trial = Trial(config, read_spaces(config))
        trial.play(episodes=4, steps=STEPS, seconds=60)
    except (rl.UsageError, rl.RunError) as error:
        return UNUSABLE, str(error)
    differs, states = trial.repeat(trial.stops(episodes=3, each=stops))
    if differs:
        return SILENT, f"step {differs} does not follow the seed"
    results = {stop: trial.resume(stop, state, STEPS.stop) for stop, state in states.items()}
    if silent := [stop for stop, (_, differs) in results.items() if differs]:
        return SILENT, f"after the steps {silent}"
    reasons = [reason for reason, _ in results.values() if reason]
    return (SAID, reasons[0]) if reasons else (EXACT, f"{len(results)} stops")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=["*"])
    parser.add_argument("--stops", type=int, default=5, help="in each episode")
    args, ids = parser.parse_args(), defaultdict(list)
    warnings.simplefilter("ignore")
    for env_id in installed_ids():
        if any(fnmatch.fnmatchcase(env_id, pattern) for pattern in args.only):
            kind, detail = outcome(env_id, args.stops)
            ids[kind].append(env_id)
            print(f"{env_id}: {kind} ({detail[:150]})", flush=True)
    print("\n" + ", ".join(f"{len(names)} {kind}" for kind, names in ids.items()))
    raise SystemExit(SILENT in ids)


if __name__ == "__main__":
    main()
