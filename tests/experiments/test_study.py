from pathlib import Path

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

import lightning_rl as rl
from lightning_rl.experiments.study import FAILURE, STUDY, draw, lags, open_study


def evaluated(*scores):
    return create_trial(value=scores[-1], intermediate_values=dict(enumerate(scores, 1)))


@pytest.mark.parametrize(
    ("scores", "expected"), [((101, 0, 0), True), ((0, 0, 101), False), ((50, 50, 50), False)]
)
def test_a_trial_lags_by_its_latest_scores_and_not_by_its_best(scores, expected):
    complete = [evaluated(10, 30, third, 900) for third in (40, 50, 50, 60)]
    assert lags(evaluated(*scores), complete, 3) == expected
    assert not lags(evaluated(*scores), complete[:3], 3)


@pytest.mark.parametrize("seed", range(3))
def test_guided_trials_avoid_the_quarter_of_the_range_that_diverges(seed):
    space, trials = {"x": FloatDistribution(0, 1)}, []
    for number in range(40):
        x = draw(space, trials, seed=100 * seed + number)["x"]
        failed = {"state": TrialState.RUNNING, "user_attrs": {FAILURE: True}}
        outcome = failed if x > 0.75 else {"value": -abs(x - 0.5)}
        trials.append(create_trial(params={"x": x}, distributions=space, **outcome))
    assert sum(trial.value is None for trial in trials[8:]) < 32 / 4  # Fewer than by chance.
    assert max(trial.value for trial in trials if trial.value is not None) > -0.01


def two_trials():
    study = open_study(Path())
    for value in (1, 2):
        study.tell(study.ask(), value)
    return study, Path(STUDY).read_bytes()


@pytest.mark.parametrize(("cut", "tail"), [(1, b""), (20, b""), (20, b"\n"), (20, b"\0" * 20)])
def test_a_torn_last_line_is_left_out_and_the_study_goes_on(cut, tail):
    Path(STUDY).write_bytes(two_trials()[1][:-cut] + tail)
    study = open_study(Path())
    assert [trial.value for trial in study.trials] == [1, None]
    study.tell(1, 3)
    theirs = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(STUDY))
    assert [trial.value for trial in open_study(theirs).trials] == [1, 3]


def test_a_line_that_another_process_tears_does_not_stop_an_open_study():
    study, text = two_trials()
    Path(STUDY).write_bytes(text + b'{"op_code":4,"wor')
    study.tell(study.ask(), 3)
    assert [trial.value for trial in open_study(Path()).trials] == [1, 2, 3]


def test_a_torn_line_that_optuna_has_appended_to_is_read_too():
    *earlier, last = two_trials()[1].splitlines(keepends=True)
    Path(STUDY).write_bytes(b"".join([*earlier, last[:30], last]))
    assert [trial.value for trial in open_study(Path()).trials] == [1, 2]


def test_damage_before_the_last_line_is_named_and_nothing_is_cut():
    first, second, *rest = two_trials()[1].splitlines(keepends=True)
    Path(STUDY).write_bytes(text := b"".join([first, second[:9], b"\n", *rest]))
    with pytest.raises(rl.UsageError, match=r"Line 2 of study\.log"):
        open_study(Path())
    assert Path(STUDY).read_bytes() == text
