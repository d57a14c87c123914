"""From a table, however it was saved, to steps."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import lightning_rl as rl
from lightning_rl.logged.columns import EPISODES, SIGNALS
from lightning_rl.logged.source import Logs
from lightning_rl.system import ram

HEADER = "time,batch,level [l],mode,valve,profit,done,wear"
ROWS = [
    "2025-01-13 23:58:00,7,1250.5,low,0.25,1,0,0",
    "2025-01-13 23:59:00,7,1251.5,high,0.5,2,0,1",
    "2025-01-14 00:00:00,7,1252.5,low,0.75,3,0,0",
    "2025-01-14 00:10:00,7,1253.5,low,1.5,4,0,2",  # After a gap.
    "2025-01-14 00:11:00,7,1254.5,high,1.25,5,0,0",
    "2025-01-14 01:00:00,10,1255.5,high,-0.5,6,0,3",
    "2025-01-14 01:01:00,10,1256.5,low,0.5,7,1,4",
]
CLEAN = "\n".join([HEADER, *ROWS, ""])
COLUMNS = {"observations": ["level", "mode"], "actions": ["valve"], "reward": "profit"}
COLUMNS |= {"episode": "batch", "time": "time", "terminated": "done"}


def saved(text, name="a.csv", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def read(given, spaces=None, signals=("wear",), **changes):
    logs = Logs(given, COLUMNS | changes)
    logs.signals = signals
    logs.found = spaces or rl.Spaces(*logs.spaces(None, None))
    return logs, logs.read(logs.found)


def fingerprint(given, **changes):
    return read(given, **changes)[0].fingerprint()


def dated(form, text=CLEAN):
    return re.sub(r"2025[-\d :]+", lambda x: pd.Timestamp(x[0]).strftime(form), text)


def frame():
    return pd.read_csv(saved(CLEAN, "clean.csv"), parse_dates=["time"])


def test_a_row_leads_to_the_next_and_gaps_and_unexplained_endings_are_cuts():
    logs, steps = read(saved(CLEAN))
    assert steps.reward.ravel().tolist() == [1, 2, 4, 6, 7]
    assert steps.obs["numbers"].ravel().tolist() == [1250.5, 1251.5, 1253.5, 1255.5, 1256.5]
    assert steps.next_obs["numbers"].ravel().tolist() == [1251.5, 1252.5, 1254.5, 1256.5, 1256.5]
    assert steps.obs["categories"].tolist() == [1, 0, 1, 0, 1]
    assert steps.action.ravel().tolist() == [-0.25, 0, 1, -1, 0]  # From -0.5 to 1.5.
    assert steps.terminated.tolist() == [0, 0, 0, 0, 1]
    assert steps.truncated.tolist() == [0, 1, 1, 0, 0]
    assert steps.extras[EPISODES].tolist() == [0, 0, 0, 1, 1]
    assert steps.extras[SIGNALS].tolist() == [[0], [1], [2], [3], [4]]
    assert logs.found.observation == Dict(
        categories=Discrete(2), numbers=Box(-np.inf, np.inf, (1,))
    )
    for fact in ("7 rows give 5 steps in 2", "60 s", "1 cut at a gap", "1256.5 l", "'high', 'low'"):
        assert fact in logs.table.account


def test_without_episodes_a_gap_starts_one_and_without_times_there_are_no_gaps():
    assert read(saved(CLEAN), episode=None)[1].extras[EPISODES].tolist() == [0, 0, 1, 2, 2]
    for changes in ({"time": None}, {"longest_step": 600}):
        assert read(saved(CLEAN), **changes)[1].reward.ravel().tolist() == [1, 2, 3, 4, 6, 7]


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "semicolons and decimal commas": GERMAN,
    "points between thousands": GERMAN.replace(";125", ";1.25"),
    "commas between thousands": re.sub(r",1(25\d\.5)", r',"1,\1"', CLEAN),
    "tabs and spaces": CLEAN.replace(",", " \t "),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title": "sep=,\nTank 1, time and profit\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n,,\n"),
    "a separator at each row's end": "\n".join([HEADER, *(f"{x}," for x in ROWS)]),
    "a row of units": CLEAN.replace(" [l]", "").replace("wear\n", "wear\n,,l,,%,EUR,,1/h\n"),
    "capitals": CLEAN.upper(),
    "one label in capitals": CLEAN.replace("low", "LOW", 1),
    "flags as words": re.sub(r",1,4\n", ",TRUE,4\n", re.sub(r",0(,\d\n)", r",FALSE\1", CLEAN)),
    "newest first": "\n".join([HEADER, *ROWS[::-1]]),
    "a row twice": CLEAN + ROWS[1],
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M:%S %p"),
    "named months": dated("%d-%b-%y %H:%M:%S"),
    "a change of offset": dated("%Y-%m-%dT%H:%MZ").replace("T00:00Z", "T01:00+01:00"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_gives_the_same_steps_however_it_was_saved(name):
    assert SAME[name] != CLEAN
    logs, _ = read(saved(SAME[name], "b.CSV"))
    assert logs.fingerprint() == fingerprint(saved(CLEAN))
    assert logs.table.schema.observations[0].unit.lower() == "l"


def test_so_do_parquet_dataframes_and_folders():
    table, clean = frame(), fingerprint(saved(CLEAN))
    table.astype({"mode": "category", "done": bool}).to_parquet("a.parquet")
    saved("\n".join([HEADER, *ROWS[1:]]), "days/1.csv")
    saved("\n".join([HEADER, *ROWS[:2]]).replace(",", ";"), "days/2.csv")  # They overlap.
    saved("Not a table.", "days/notes.txt")
    Path("parts").mkdir()
    table[:2].to_parquet("parts/0.parquet")
    table[2:].astype({"profit": float}).to_parquet("parts/1.parquet")
    shuffled = table.sample(frac=1, random_state=0).set_index("time")
    for given in ("a.parquet", "days", Path("parts"), table, shuffled, table.to_dict("list")):
        assert fingerprint(given) == clean


@pytest.mark.parametrize("time", ["time", None])
def test_files_that_each_start_again_are_episodes_of_their_own(time):
    for k in range(2):
        saved(f"time,x,u,r\n0,0.5,0.5,{k}\n1,1.5,0.5,{k + 2}\n2,2.5,,\n", f"runs/{k}.csv")
    columns = {"observations": "x", "actions": "u", "reward": "r", "time": time}
    _, steps = read("runs", signals=(), **(dict.fromkeys(COLUMNS) | columns))
    assert steps.reward.ravel().tolist() == [0, 2, 1, 3]
    assert steps.truncated.tolist() == [0, 1, 0, 1]


AMBIGUOUS_DATES = dated("%d/%m/%Y %H:%M", CLEAN.replace("-13 ", "-03 ").replace("-14 ", "-04 "))
AMBIGUOUS_MARKS = re.sub(r"\.\d+", "", CLEAN).replace(",", ";").replace(";125", ";1.25")
REFUSED = {
    "line 5 of a.csv, 'level' is 'Bad'.*skip_missing": "\n\n" + CLEAN.replace("1251.5", "Bad"),
    "line 3 of a.csv, 'mode' is 'Bad'.*categories": CLEAN.replace("high", "Bad", 1),
    "line 3 of a.csv, 'profit' is empty": CLEAN.replace("0.5,2,", "0.5,,"),
    "line 3 of a.csv, 'wear' is 'inf'": CLEAN.replace("2,0,1", "2,0,inf"),
    "line 3 of a.csv, 'done' is 'maybe'": CLEAN.replace("2,0,1", "2,maybe,1"),
    "line 2 of a.csv, 'valve' is '0.25%'": CLEAN.replace("0.25", "0.25%"),
    "line 2 of a.csv, 'level' is '1250.5 l'": re.sub(r"(125\d\.5)", r"\1 l", CLEAN),
    "Line 3 of a.csv has 9 cell": CLEAN.replace("1251.5", "1251,5"),
    "Line 2 of a.csv has 10 cell": CLEAN.replace(".", ","),
    "line 9 of a.csv, 'time' is 'Total'": CLEAN + "Total,7,1,low,1,1,0,1",
    "%d/%m/%Y or as %m/%d/%Y.*date_format": AMBIGUOUS_DATES,
    "'level' is '1.250'.*data.columns.decimal": AMBIGUOUS_MARKS,
    "line 2 of a.csv and line 3 of a.csv.*same time": CLEAN.replace("23:59", "23:58"),
    "no column 'profit'. Did you mean 'profits'": CLEAN.replace("profit", "profits"),
    "several columns for 'level'": CLEAN.replace("wear\n", "level [m]\n"),
    "no rows": HEADER,
    "no header": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_missing_or_ambiguous_is_refused_by_its_cause(message):
    with pytest.raises(rl.UsageError, match=message):
        read(saved(REFUSED[message]))


def test_the_setting_that_a_message_names_settles_it():
    clean, accented = fingerprint(saved(CLEAN)), CLEAN.replace("[l]", "[°]")
    assert fingerprint(saved(AMBIGUOUS_DATES), date_format="%d/%m/%Y") == clean
    for decimal, level in (("point", 1.25), ("comma", 1250)):
        assert read(saved(AMBIGUOUS_MARKS), decimal=decimal)[1].obs["numbers"][0] == level
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(rl.UsageError, match=r"data\.columns\.encoding"):
            read(saved(accented, encoding=encoding))
        assert fingerprint("a.csv", encoding=encoding) == clean
    logs, _ = read(saved(CLEAN.replace("high", "bad")), categories=["mode"])
    assert logs.table.schema.observations[1].labels == ["bad", "low"]


@pytest.mark.parametrize(
    ("cell", "rewards", "cuts"),
    [("1251.5", [4, 6, 7], [1, 0, 0]), (",0.5", [1, 4, 6, 7], [1, 1, 0, 0])],
)
def test_a_skipped_row_cuts_its_episode(cell, rewards, cuts):
    """Without its action, a row is still the next observation of the one before it."""
    text = CLEAN.replace(cell, re.sub(r"[\d.]+", "Bad", cell), 1)
    logs, steps = read(saved(text), skip_missing=True)
    assert (steps.reward.ravel().tolist(), steps.truncated.tolist()) == (rewards, cuts)
    assert "1 row(s) with a missing value" in logs.table.account


def test_names_may_come_as_pandas_gives_them():
    logs, _ = read(frame(), observations=frame().columns[2:4], categories=np.array(["mode"]))
    assert logs.table.given_settings["observations"] == ["level [l]", "mode"]


def test_a_cost_may_be_true_or_false():
    table = frame().assign(wear=lambda x: x.wear > 1)
    assert read(table)[1].extras[SIGNALS].ravel().tolist() == [0, 0, 1, 1, 1]


def test_a_dataframes_missing_value_is_refused_too():
    for value in (np.nan, None, "Bad"):
        table = frame().astype({"level [l]": object})
        table.loc[2, "level [l]"] = value
        with pytest.raises(rl.UsageError, match=r"row 2 \(counted from 0\).*'level'"):
            read(table)


def test_newest_first_is_noticed_without_a_column_of_times():
    with pytest.raises(rl.UsageError, match=r"'time' runs backwards.*data\.columns\.time"):
        read(saved(SAME["newest first"]), time=None)


@pytest.mark.parametrize(
    ("values", "space", "labels"),
    [
        ([0, 1], Discrete(2), [0, 1]),
        ([3, 1, 2], Discrete(3, start=1), [1, 2, 3]),
        ([50, 0, 10], Discrete(3), [0, 10, 50]),
        ([True, False], Discrete(2), [False, True]),
        (["slow", "fast"], Discrete(2), ["fast", "slow"]),
        (range(20), Box(0, 19, (1,)), None),
    ],
)
def test_a_few_whole_numbers_are_codes_and_many_are_amounts(values, space, labels):
    actions = list(values) * 3
    table = pd.DataFrame({"x": np.arange(len(actions)), "u": actions, "r": 0})
    logs = Logs(table, {"observations": "x", "actions": "u", "reward": "r"})
    spaces = rl.Spaces(*logs.spaces(None, None))
    taken = logs.read(spaces).action
    assert (spaces.action, logs.table.schema.actions[0].labels) == (space, labels)
    assert labels is None or [labels[k] for k in taken] == actions[:-1]


def test_an_environments_values_are_never_given_to_labels_by_guess():
    spaces = rl.Spaces(Dict(level=Box(0, 2000, ()), mode=Discrete(2)), Box(-2, 2, (1,)))
    with pytest.raises(rl.UsageError, match=r"in order, as data\.columns\.categories"):
        read(saved(CLEAN), spaces)
    _, steps = read("a.csv", spaces, categories={"mode": ["low", "high"]})
    assert steps.obs["mode"].tolist() == [0, 1, 0, 1, 0]
    with pytest.raises(rl.UsageError, match=r"names 2 column.*3 entries"):
        read("a.csv", rl.Spaces(MultiDiscrete([2, 2, 2]), spaces.action))


def test_other_logs_are_read_in_a_policys_labels_units_and_bounds():
    first, _ = read(saved(CLEAN))

    def again(text):
        return Logs(saved(text), like=first.table.schema).read(first.found)

    steps = again(CLEAN.replace("high", "low").replace(",1.5,", ",1.52,"))
    assert (steps.obs["categories"].tolist(), steps.action.max()) == ([1] * 5, 1)
    for old, new, message in (
        ("high", "off", "'off', which is none of"),
        ("[l]", "[m3]", "given in m3, but the policy learned it in l"),
        (",1.5,", ",15,", "'valve' goes from -0.5 to 15"),
    ):
        with pytest.raises(rl.UsageError, match=message):
            again(CLEAN.replace(old, new))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_table_too_large_for_memory_is_refused_before_its_cells_are_read(name, monkeypatch):
    saved(CLEAN + "A ragged row.")
    frame().assign(profit=np.nan).to_parquet("a.parquet")
    monkeypatch.setattr(ram, "limit_bytes", lambda: 500)
    with pytest.raises(rl.UsageError, match="GB of memory"):
        read(name)


@pytest.mark.parametrize(
    ("given", "columns", "message"),
    [
        ("a.csv", None, "name its columns"),
        ("a.csv", COLUMNS | {"rewards": "r"}, "Did you mean 'reward'"),
        ("a.csv", COLUMNS | {"actions": None}, "data.columns.actions is not set"),
        ("a.csv", COLUMNS | {"actions": "level"}, "'level' twice"),
        ("a.csv", COLUMNS | {"categories": ["batch"]}, "neither an observation nor an action"),
        ("gone.csv", COLUMNS, "no such file"),
        ("a.xlsx", COLUMNS, "Save it as one"),
        ("a.parquet", COLUMNS, "cannot be read as Parquet"),
    ],
)
def test_wrong_settings_and_files_are_refused(given, columns, message):
    for name in ("a.csv", "a.xlsx", "a.parquet"):
        saved(CLEAN, name)
    with pytest.raises(rl.UsageError, match=message):
        Logs(given, columns).spaces(None, None)
