import pytest

from forgeloc.config import ScheduleConfig
from forgeloc.training.schedule import ProgressTimer, compute_lr_factor


def test_cosine_schedule_decays_to_zero():
    factors = [compute_lr_factor(ScheduleConfig("cosine"), progress) for progress in (0, 0.5, 1)]
    assert factors == pytest.approx([1, 0.5, 0])


def test_halving_schedule_halves_between_stages():
    schedule = ScheduleConfig("halving")
    factors = [compute_lr_factor(schedule, epoch / 25) for epoch in (0, 4, 5, 15, 25)]
    assert factors == [1, 1, 0.5, 0.125, 0.0625]


def test_trapezoid_schedule_holds_then_decays_linearly():
    schedule = ScheduleConfig("trapezoid")
    factors = [compute_lr_factor(schedule, progress) for progress in (0, 0.3, 0.65, 1)]
    assert factors == pytest.approx([1, 1, 0.5, 0])


def test_warmup_rises_linearly_to_base_rate():
    schedule = ScheduleConfig("constant", warmup=0.2)
    factors = [compute_lr_factor(schedule, progress) for progress in (0, 0.1, 0.2, 1)]
    assert factors == pytest.approx([0.05, 0.525, 1, 1])


@pytest.mark.parametrize(
    ("step", "expected_progress"), [(80, 0.8), (10, 4 / 9)], ids=["by_steps", "by_time"]
)
def test_timer_reports_greater_of_step_and_time_progress(step, expected_progress):
    timer = ProgressTimer(100, limit_minutes=1)
    timer.elapsed_seconds = 30
    assert timer.compute_progress(step) == pytest.approx(expected_progress)


@pytest.mark.parametrize(("limit_minutes", "expected"), [(None, "04:30"), (1, "00:30")])
def test_timer_caps_remaining_time_at_time_limit(limit_minutes, expected):
    timer = ProgressTimer(100, limit_minutes)
    timer.load_state_dict({"step": 10, "elapsed": 30})
    assert timer.format_remaining_time() == expected
