"""Every kind of annotation file, clean and as people really save it."""

import datetime
import json
import unicodedata

import openpyxl
import pytest

from manifests import BlanksConfig, DataConfig, DataError
from manifests.formats.discovery import find_annotations
from manifests.manifest import read_annotations
from manifests.text.blanks import build_blanks
from tests.helpers.programs import ROOT


def read(path, **settings):
    root = path if path.is_dir() else path.parent
    return read_annotations(find_annotations(path), root, DataConfig(**settings))


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def blanks(path):
    return [
        (row.split, row.clip_id, *row.pieces(), *row.answers()) for row in build_blanks(read(path)[0], BlanksConfig())
    ]


CLIP, TIMES = "0001_Film_00.00.01.000-00.00.03.500", "00.00.01.000\t00.00.03.500\t" * 2


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_every_row_of_a_fib_file_counts(ending, tmp_path):
    rows = [
        ('He says "stop.', 'He _____ "stop.', "says"),
        ("None of them null.", "_____ of them null.", "None"),
        ("She finds the TV.", "She finds the _____", "TV"),
        ("She finds the TV.", "She finds the _____", "TV"),
        ("A door meets a door again.", "A _____ meets a ", "door"),
        ("The doorway is dark.", "The _____way is dark.", "door"),
    ]
    for split in ("training", "val"):
        write(
            tmp_path / f"My_annos_{split}_FIB.csv",
            "".join(f"{CLIP}\t{TIMES}" + "\t".join(row) + ending for row in rows),
        )
    write(tmp_path / "LSMDC16_annos_training.csv", f"{CLIP}\t{TIMES}Captions lie beside them.\n")
    assert [row[2:] for row in blanks(tmp_path) if row[:2] == ("train", CLIP)] == [
        ("He ", ' "stop.', "says"),
        ("", " of them null.", "none"),
        ("She finds the ", "", "tv"),
        ("She finds the ", "", "tv"),
        ("A ", " meets a", "door"),
        ("The ", "way is dark.", "door"),
    ]
    assert [(clip.start_seconds, clip.end_seconds) for clip in read(tmp_path)[1]] == [(None, None)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("LSMDC16_annos_{}.csv", f"{CLIP}\t{TIMES}He is running, too.\n"),
        ("LSMDC16_annos_{}_someone.csv", f"{CLIP}\t{TIMES}He is running, too.\r\n"),
        ("LSMDC16_FIB_{}.csv", f"key\tsentence\tblank_sentence\tanswer\n{CLIP}\tx\tHe is _____, too.\trunning\n"),
        ("{}.csv", f'video_id,question,answer\n{CLIP},"He is _____, too.",running\n'),
    ],
)
def test_caption_files_and_both_repacks_give_the_same_blanks(name, text, tmp_path):
    for split in ("training", "val", "test"):
        write(tmp_path / name.format(split), text)
    assert sorted(blanks(tmp_path)) == [
        (split, CLIP, "He is ", ", too.", "running") for split in ("test", "train", "val")
    ]


HEADER = ["video", "start", "end", "sentence", "answer", "split"]
ROWS = [
    ["007", "1.5", "4", "Zoë _____ to the café", "runs", "train"],
    ["my clips/b [2].mp4", "61.25", "3723", "वह _____ है", "दौड़ता", "val"],
    ["NA", "", "", "None _____", "null", "test"],
]
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5").replace("61.25", "61,25"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "header case and spaces": CLEAN.replace("video,start", " Video , START"),
    "units in the header": CLEAN.replace("start,end", "Start (s),end_seconds"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": "My clips, 2026\n\n" + CLEAN,
    "all quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in [HEADER, *ROWS]),
    "other blanks": CLEAN.replace("_____", "___", 1).replace("_____", "_" * 12),
    "a stop after the answer": CLEAN.replace(",runs,", ",runs.,"),
    "clock times": CLEAN.replace("61.25,3723", "00:01:01.250,1:02:03"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "backslashes": CLEAN.replace("/", "\\"),
    "other split names": CLEAN.replace("train", "Training").replace("val", "validation"),
}


def assert_is_the_clean_manifest(path, **settings):
    sentences, clips = read(path, **settings)
    assert [(row.split, row.clip_id, row.text, row.text[slice(*row.char_range)]) for row in sentences] == [
        ("train", "007@1.500-4.000", "Zoë runs to the café", "runs"),
        ("val", "my clips/b [2]@61.250-3723.000", "वह दौड़ता है", "दौड़ता"),
        ("test", "NA", "None null", "null"),
    ]
    assert [clip[1:4] for clip in clips] == [("007", 1.5, 4), ("NA", None, None), ("my clips/b [2].mp4", 61.25, 3723)]


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(form, tmp_path):
    assert_is_the_clean_manifest(write(tmp_path / "clips.csv", SAVED[form]))


def test_json_lines_and_workbooks_read_like_csv(tmp_path):
    items = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    items[0]["start"], items[2]["start"] = 1.5, None
    assert_is_the_clean_manifest(write(tmp_path / "clips.jsonl", "\n\n".join(map(json.dumps, items))))
    book = openpyxl.Workbook()
    for row in [["My clips"], [], HEADER, *ROWS]:
        book.active.append(row)
    book.active["B4"], book.active["C5"] = 1.5, datetime.time(1, 2, 3)
    book.create_sheet("Notes", 0).append(["nothing here"])
    book.save(tmp_path / "clips.xlsx")
    assert_is_the_clean_manifest(tmp_path / "clips.xlsx")


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    path = write(tmp_path / "clips.csv", CLEAN, "utf-16")
    with pytest.raises(DataError, match=r"clips\.csv is not utf-8.*--data-encoding"):
        read(path)
    assert_is_the_clean_manifest(path, encoding="utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("video,sentence\n", "holds no sentences"),
        ("video,sentence\na,One\nb,Two, three\n", "line 3: 3 cells under a header of 2"),
        ('video,sentence\na,"One\nb,Two"\n', "line 2: a quote opens here"),
        ("video,sentence\na,\n", "line 2: the sentence is empty"),
        ("video,sentence,sentence\na,b,c\n", "two columns are named 'sentence'"),
        ("video,sentence,start (ms)\na,One,1500\n", "the column 'start_.ms.' would be ignored"),
        ("video,sentence,split\na,One,tune\n", "line 2: split 'tune'"),
        ("video,sentence,split\na,One,train\nb,Two,\n", "line 3: some rows name a split"),
        ("video,sentence,start,end\na,One,4.5,3\n", "line 2: end 3 is not after start 4.5"),
        ("video,sentence,start\na,One,soon\n", "line 2: start 'soon' is not a time"),
        ("video;sentence;start\na;One;1,234\n", "may mean 1.234 or 1234"),
        ("video,sentence,answer\na,One,two\n", "line 2: the answer 'two' has no blank"),
        ("video,sentence\na,One _____\n", "line 2: the sentence has 1 blank"),
        (f"video,sentence\na,{'word ' * 500}\n", "line 2: .* the limit is 2,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_manifest_names_its_line_and_the_cause(text, message, tmp_path):
    with pytest.raises(DataError, match=rf"clips\.csv.*{message}"):
        read(write(tmp_path / "clips.csv", text))


def test_a_malformed_fib_row_names_its_line(tmp_path):
    write(tmp_path / "x_training_FIB.csv", f"{CLIP}\t{TIMES}A b.\tA _____.\tb\n{CLIP}\tA b.\n")
    with pytest.raises(DataError, match="line 2: 2 tab-separated columns, expected 8"):
        read(tmp_path)


SRT = """1
00:00:01,000 --> 00:00:04,500
{\\an8}<i>A dog</i> runs
<font color="red">home.</font>

2
00:00:04,000 --> 00:00:05,000
- Salt &amp; pepper

3
00:00:09,000 --> 00:00:12,000
♪ ♪
"""
VTT = """WEBVTT

NOTE made by hand

00:01.000 --> 00:04.500 align:start
<v Narrator>A dog <00:02.000><c.loud>runs</c>
home.

second cue
00:04.000 --> 00:05.000
Salt &amp; pepper
"""


@pytest.mark.parametrize(
    "files",
    [
        {"film.srt": SRT},
        {"film.en.srt": "\ufeff" + SRT.replace("\n", "\r\n")},
        {"film.vtt": VTT},
        {"film.srt": SRT, "film.vtt": VTT},
    ],
    ids=" ".join,
)
def test_each_cue_is_a_clip_without_markup_and_at_least_two_seconds_long(files, tmp_path):
    for name, text in files.items():
        write(tmp_path / "season 1" / name, text)
    assert [(row.clip_id, row.text) for row in read(tmp_path)[0]] == [
        ("season 1/film@1.000-4.500", "A dog runs home."),
        ("season 1/film@3.500-5.500", "Salt & pepper"),
    ]


@pytest.mark.parametrize(("name", "film"), [("rocky.ii", "rocky.ii"), ("day.one.eng.sdh", "day.one"), ("a.pt-BR", "a")])
def test_only_a_language_is_taken_off_a_tracks_name(name, film, tmp_path):
    assert {clip.video for clip in read(write(tmp_path / f"{name}.srt", SRT))[1]} == {film}


def test_a_track_or_cue_that_cannot_be_read_is_not_dropped_in_silence(tmp_path):
    with pytest.raises(DataError, match=r"film\.srt holds no cues"):
        read(write(tmp_path / "film.srt", ""))
    with pytest.raises(DataError, match=r"film\.srt: a cue's times"):
        read(write(tmp_path / "film.srt", SRT.replace("00:00:05,000", "later")))


@pytest.mark.parametrize(("name", "count"), [("captions.csv", 4), ("spans.tsv", 3), ("blanks.jsonl", 5)])
def test_the_example_manifests_are_read(name, count):
    assert len(read(ROOT / "manifests/examples" / name)[0]) == count
