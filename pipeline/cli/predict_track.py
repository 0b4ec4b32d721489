"""`vfib predict` for a subtitle track: fills its blanks from its film."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from manifests.formats.subtitle_blanks import BlankedTrack
from manifests.video_files.listing import find_videos
from pipeline.caching.atomic_files import replacing
from pipeline.cli.predict_model import chosen_predictor
from pipeline.config.settings import Settings, names_of
from pipeline.errors import PipelineError
from pipeline.progress import say

_MIN_PROBABILITY = 0.5
_MIN_UNCALIBRATED = 0.9
"""Such a model tends to be too sure."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="where a subtitle track goes, with its blanks filled")
    parser.add_argument(
        "--min-probability",
        type=float,
        metavar="P",
        help=f"the least at which a track's blank is filled; unset: {_MIN_PROBABILITY}, or {_MIN_UNCALIBRATED}"
        " for an uncalibrated model",
    )


def fill_track(options: argparse.Namespace, settings: Settings, choices: Sequence[str]) -> None:
    from pipeline.inference.queries import Query

    path, least = options.video, options.min_probability
    _check_options(options)
    track = BlankedTrack(path, settings.data.encoding)
    if not track.cues:
        raise PipelineError(f"{path} has no blank in any cue; write _____ in place of each missing word")
    film = _find_film(track.film, path.parent, settings, is_flag=options.data_videos is not None)
    predictor = chosen_predictor(options, settings, names_of("data", "videos", "encoding"))
    if least is None:
        least = _MIN_PROBABILITY if predictor.calibrated else _MIN_UNCALIBRATED

    report: list[dict[str, Any]] = [{"line": line, "left": "it is in no cue's sentence"} for line in track.lines]
    words: dict[int, str] = {}
    errors: list[Exception] = []
    queries = [Query(film, cue.row.sentence, cue.row.start_seconds, cue.row.end_seconds) for cue in track.cues]
    for cue, answers in zip(track.cues, predictor.fill_each(queries, top=1, choices=choices), strict=True):
        errors += [answers] if isinstance(answers, Exception) else []
        for at, number in ((at, number) for at, number in enumerate(cue.blanks) if number is not None):
            item = report[number] | {"sentence": cue.row.sentence}
            if isinstance(answers, Exception):
                item["left"] = str(answers)
            else:
                word, probability = cue.as_written(at, answers[at].word), answers[at].probabilities[0]
                why = "unsure" if probability < least else "" if track.can_hold(word) else "the track cannot hold it"
                item |= {"word": word, "probability": round(probability, 5), "left": why}
                words |= {} if why else {number: word}
            report[number] = item

    with replacing(options.out) as temporary:
        temporary.write_bytes(track.filled(words))
    print(json.dumps(report, indent=1) if options.json else "\n".join(map(_describe, report)))
    advice = " --min-probability 0 fills the unsure ones." * any(item["left"] == "unsure" for item in report)
    say(f"{options.out}: filled {len(words):,} of {len(report):,} blanks.{advice}")
    if errors:
        raise PipelineError(f"{len(errors)} of {len(queries)} cues have no answer, such as: {errors[0]}")


def _check_options(options: argparse.Namespace) -> None:
    path, out = options.video, options.out
    if options.sentence or options.start or options.end or options.figure or options.context or options.manifest:
        raise PipelineError("a sentence, --start, --end, --context and --figure go with one video, not a track")
    if not out or out.suffix.lower() != path.suffix.lower() or out.is_dir():
        raise PipelineError(f"name the filled track, with the same ending: --out filled{path.suffix}")
    if out.exists() and out.samefile(path):
        raise PipelineError(f"--out is the track itself, whose blanks would be lost; name a new file, not {out}")
    if not 0 <= (options.min_probability or 0) <= 1:
        raise PipelineError(f"--min-probability is {options.min_probability}; choose one from 0 to 1")


def _find_film(name: str, beside: Path, settings: Settings, *, is_flag: bool) -> Path:
    """As for a manifest, the videos of luigi.cfg serve only if there is none beside the track."""
    folders = [folder for folder in (None if is_flag else beside, settings.data.videos) if folder]
    for folder in folders:
        if (film := find_videos(folder, [name])[0]).exists():
            return film
    raise PipelineError(f"{folders[0]} has no film named {name}; give it the track's name, or pass --data-videos")


def _describe(item: dict[str, Any]) -> str:
    guess = f"{item['word']} ({item['probability']:.2f})" if "word" in item else ""
    outcome = f"left ({item['left']}){guess and f', perhaps {guess}'}" if item["left"] else f"filled with {guess}"
    return f"line {item['line']}: {outcome}" + (f": {item['sentence']}" if "sentence" in item else "")
