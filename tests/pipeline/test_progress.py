import re

from pipeline.progress import Progress


def test_a_log_line_has_a_rate_only_once_there_is_one(capsys):
    with Progress("Train", 10, "blanks") as progress:
        progress.skip(10)
    with Progress("Train", 10, "blanks") as progress:
        progress.advance(10)
    cached, worked = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r"Train: 10/10 blanks, took [\d:]+", cached)
    assert re.fullmatch(r"Train: 10/10 blanks, [\d,.]+/s, took [\d:]+", worked)
