"""The config self_play, with only the game and the budget changed, against exact or strong play.

python -m benchmarks.self_play [--games tictactoe kuhn leduc connect_four boxing] [--seeds 1 2 3]

Boxing has a config of its own. It scores last.ckpt as it is served. A run in --out is continued.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import pettingzoo
import pyspiel
import torch

import lightning_rl as rl
from lightning_rl.envs.games.open_spiel import OpenSpiel
from lightning_rl.serving.match import match

QUARTER, BOUTS, ON_CPU = "quarter.ckpt", range(5), {"accelerator": "cpu"}
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def served_chances(policy: rl.Policy, observation: dict, agent: str) -> np.ndarray:
    if not policy.deterministic:
        return policy.probabilities(observation, agent=agent)
    return np.eye(len(observation["action_mask"]))[policy.act(observation, agent=agent)]


def chances_of_losing(policy: rl.Policy) -> dict[str, float]:
    """At tic-tac-toe, to the opponent that makes the chance highest. Every line is searched."""

    @cache
    def loss(board: tuple[int, ...], agent: str, is_ours: bool) -> float:
        """The policy's marks are 1, and the opponent's -1."""
        if any(abs(sum(board[cell] for cell in line)) == 3 for line in LINES):
            return float(is_ours)
        free = np.equal(board, 0)
        after = {
            cell: (*board[:cell], 1 if is_ours else -1, *board[cell + 1 :])
            for cell in np.flatnonzero(free)
        }
        if not (is_ours and after):
            return max((loss(x, agent, True) for x in after.values()), default=0.0)
        planes = np.equal.outer(board, (1, -1)).reshape(3, 3, 2)
        seen = {"observation": np.int8(planes), "action_mask": np.int8(free)}
        chances = served_chances(policy, seen, agent)
        return sum(chances[k] * loss(x, agent, False) for k, x in after.items() if chances[k])

    empty = (0,) * 9
    return {
        "loss_moving_first": float(loss(empty, "player_1", True)),
        "loss_moving_second": float(loss(empty, "player_2", False)),
    }


def exploitability(name: str, policy: rl.Policy) -> dict[str, float]:
    """What an exact best response wins in a hand, beyond the game's value, over both seats."""
    env, table = OpenSpiel(name), {}
    waiting = [env.game.new_initial_state()]
    while waiting:
        position = waiting.pop()
        waiting += map(position.child, legal := position.legal_actions())
        if position.is_player_node() and position.information_state_string() not in table:
            seat = position.current_player()
            chances = served_chances(policy, env.observation_of(position, seat), f"player_{seat}")
            table[position.information_state_string()] = [(x, float(chances[x])) for x in legal]
    return {"exploitability": pyspiel.exploitability(env.game, table)}


def against_search(policy: rl.Policy, games: int = 100) -> dict[str, float]:
    """At Connect Four, against OpenSpiel's MCTS with 100 simulations, in alternating seats."""
    game, wins = pyspiel.load_game("connect_four"), 0
    env = pettingzoo.make("aec", "classic/connect_four-v3")
    for seed in range(games):
        rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
        search = pyspiel.MCTSBot(game, rollouts, 2.0, 100, 1000, True, seed, False)
        position, seat = game.new_initial_state(), seed % 2
        env.reset(seed=seed)
        policy.reset(seed)
        while not position.is_terminal():
            if position.current_player() == seat:
                move = int(policy.act(env.last()[0], agent=env.agent_selection))
            else:
                move = search.step(position)
            position.apply_action(move)
            env.step(move)
        wins += position.returns()[seat] > 0
    return {"share_won": wins / games}


def bouts(policy: rl.Policy) -> dict[str, float]:
    """At Boxing, five in each corner against random play, and against itself at a quarter."""
    last, early = (str(Path(policy.run_dir, name)) for name in ("last.ckpt", QUARTER))
    of_random, of_early = (
        match([last, rival], BOUTS).duels[last, rival].episodes for rival in ("random", early)
    )
    return {
        "lead_over_random": float(np.mean([x.total for x in of_random])),
        "bouts_won_against_early_self": sum(x.total > 0 for x in of_early),
    }


# The id, the budget and the judge.
GAMES = {
    "tictactoe": ("classic/tictactoe-v3", 150_000, chances_of_losing),
    "kuhn": ("open_spiel/kuhn_poker", 400_000, partial(exploitability, "kuhn_poker")),
    "leduc": ("open_spiel/leduc_poker", 500_000, partial(exploitability, "leduc_poker")),
    "connect_four": ("classic/connect_four-v3", 1_500_000, against_search),
    "boxing": ("boxing_duel", 800_000, bouts),
}


def measure(name: str, seed: int, steps: int | None, out: Path) -> dict[str, float]:
    env, budget, judge = GAMES[name]
    run, start = out / f"{name}_{seed}", time.process_time()
    config, budget = "self_play_boxing" if name == "boxing" else "self_play", steps or budget
    train = partial(rl.train, config, env, seed=seed, run_dir=run, ckpt_path="last", trainer=ON_CPU)
    if name == "boxing" and not (run / QUARTER).exists():
        train(budget // 4).save(run / QUARTER)
    policy = train(budget)
    seconds = time.process_time() - start
    return judge(policy) | {"cpu_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps", type=int, help="in place of each game's budget")
    parser.add_argument("--out", type=Path, default=Path("checkpoints/self_play"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.games:
        results = [measure(name, seed, args.steps, args.out) for seed in args.seeds]
        for key in results[0]:
            values = [round(result[key], 4) for result in results]
            print(f"{name} {key}: median {median(values)} of {values}", flush=True)


if __name__ == "__main__":
    main()
