"""Fill a sentence's blanks or answer a question: about a video, each video of a folder, or each row of a manifest."""

import argparse
import json
from pathlib import Path

from manifests.formats.choices import asked_in
from manifests.formats.lists import items_in, list_in
from manifests.formats.subtitles import SUBTITLE_SUFFIXES
from manifests.formats.tables import TABLE_SUFFIXES
from manifests.formats.times import parse_span
from manifests.text.words import BLANK
from pipeline.cli import predict_model, predict_rows, predict_track
from pipeline.cli.predict_model import chosen_predictor
from pipeline.config.settings import Settings, flag, names_of
from pipeline.errors import PipelineError
from pipeline.inference.as_json import as_json_item, filled

USAGE = '((VIDEO | FOLDER) "He _____ up the steps." | MANIFEST | TRACK --out FILE) [options]'
_OF_A_MANIFEST = names_of("data", "videos", "encoding", "columns")
SETTINGS = (*predict_model.SETTINGS, *(flag(*name) for name in _OF_A_MANIFEST))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "video",
        type=Path,
        nargs="?",
        metavar="VIDEO",
        help="a video, a folder of videos, a manifest or a subtitle track",
    )
    parser.add_argument("sentence", nargs="?", metavar="SENTENCE", help="with _____ for each blank, or a question")
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="another way to name a manifest")
    predict_model.add_arguments(parser)
    parser.add_argument("--choices", metavar="A,B,C", help="answer only with these; use | if one has a comma")
    parser.add_argument("--context", default="", metavar="TEXT", help="dialogue to read beside the sentence")
    parser.add_argument("--start", default="", metavar="TIME", help="where the clip starts, in seconds or hh:mm:ss.mmm")
    parser.add_argument("--end", default="", metavar="TIME", help="where it ends")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--figure", type=Path, metavar="FILE", help="save the attention picture, such as out.png")
    predict_track.add_arguments(parser)


def _choices(options: argparse.Namespace) -> list[str]:
    if options.choices is None:
        return []
    is_listed = "|" in options.choices or list_in(options.choices) is not None
    return items_in(options.choices, "--choices") if is_listed else options.choices.split(",")


def run(options: argparse.Namespace, settings: Settings) -> None:
    if options.video and options.video.suffix.lower() in SUBTITLE_SUFFIXES:
        return predict_track.fill_track(options, settings, _choices(options))
    if options.out or options.min_probability is not None:
        raise PipelineError("--out and --min-probability go with a subtitle track; redirect other answers with >")
    named_as_video = options.video and not options.sentence and options.video.suffix.lower() in TABLE_SUFFIXES
    if manifest := options.manifest or (options.video if named_as_video else None):
        if options.start or options.end or options.figure or options.sentence or options.context:
            raise PipelineError("a sentence, --start, --end, --context and --figure go with one video, not a manifest")
        rows = predict_rows.of_manifest(manifest, settings, is_flag=getattr(options, "data_videos", None) is not None)
        if options.choices is not None and any(row.query.choices for row in rows):
            raise PipelineError(f"{manifest} has choices of its own; leave out --choices")
        predictor = chosen_predictor(options, settings, _OF_A_MANIFEST)
        return predict_rows.answer(predictor, rows, _choices(options), as_json=options.json)
    if not options.sentence:
        raise PipelineError(f"give a video and a sentence, or a manifest: vfib predict {USAGE}")
    start, end = parse_span(options.start, options.end, "the command line")
    if options.choices is None and (lettered := asked_in("the question", {"sentence": options.sentence})).choices:
        options.sentence, options.choices = lettered.text, json.dumps(lettered.choices)
    if options.video.is_dir() and (
        rows := predict_rows.of_folder(options.video, options.sentence, start, end, options.context)
    ):
        if options.figure:
            raise PipelineError("--figure goes with one video, not a folder of them")
        return predict_rows.answer(chosen_predictor(options, settings), rows, _choices(options), as_json=options.json)
    answers = chosen_predictor(options, settings).fill(
        options.video,
        options.sentence,
        start,
        end,
        figure=options.figure,
        choices=_choices(options),
        context=options.context,
    )
    if options.json:
        print(json.dumps(as_json_item(str(options.video), options.sentence, start, end, answers), indent=1))
        return None
    print(filled(options.sentence, answers) + "  (unsure)" * any(answer.unsure for answer in answers))
    for number, answer in enumerate(answers, start=1):
        print(f"\nblank {number}" if BLANK.search(options.sentence) else "")
        for word, probability in zip(answer.words, answer.probabilities, strict=True):
            print(f"  {probability:.3f}  {word}")
    return None
