import pytest
from pytest import approx

import lightning_rl as rl
from lightning_rl.schedules import Clock, as_schedule


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (0.5, [0.5, 0.5, 0.5]),
        ({"start": 1, "end": 0.2, "steps": 100}, [1, 0.6, 0.2]),
        ({"start": 1, "end": 0.01, "steps": 100, "shape": "exponential"}, [1, 0.1, 0.01]),
        ({"start": 0, "end": 1, "episodes": 40}, [0, 0.125, 0.5]),
    ],
)
def test_values_at_steps_0_50_and_200(schedule, values):
    clocks = [Clock(steps=steps, episodes=steps // 10) for steps in (0, 50, 200)]
    assert [as_schedule("key", schedule).at(clock) for clock in clocks] == approx(values)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"end": 0}, "not a whole schedule"),
        ({"start": 1, "end": 0, "steps": 5, "episodes": 5}, "either steps or episodes"),
        ({"start": 1, "end": 0, "steps": 5, "shape": "exponential"}, "key.end=0 .* above 0"),
        ({"start": 1, "end": 0, "step": 5}, "Did you mean 'steps'"),
        (rl.Schedule(1, 0, steps=0), "key.steps=0"),
        (float("nan"), "key=nan"),
    ],
)
def test_a_wrong_schedule_is_refused(schedule, message):
    with pytest.raises(rl.UsageError, match=message):
        as_schedule("key", schedule)
