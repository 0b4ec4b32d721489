import re
from types import SimpleNamespace

from pipeline.progress import Progress


def test_a_log_line_has_a_rate_only_once_there_is_one(capsys):
    with Progress("Train", 10, "blanks") as progress:
        progress.skip(10)
    with Progress("Train", 10, "blanks") as progress:
        progress.advance(10)
    cached, worked = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r"Train: 10/10 blanks, took [\d:]+", cached)
    assert re.fullmatch(r"Train: 10/10 blanks, [\d,.]+/s, took [\d:]+", worked)


def test_the_time_left_leaves_out_what_came_before_the_first_step(capsys, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("pipeline.progress.time", clock)
    progress = Progress("Train", 100, "blanks")
    clock.now = 600.0  # loading, and a first validation
    progress.skip(0)
    clock.now += 20
    progress.advance(20)
    assert capsys.readouterr().err.splitlines()[-1] == "Train: 20/100 blanks, 1.0/s, 01:20 left"
