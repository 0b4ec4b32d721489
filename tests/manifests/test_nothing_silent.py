"""Every row, column and file is used, or is counted and named."""

import datetime
import json

import openpyxl
import pytest

from manifests import BlanksConfig, DataError
from manifests.formats.discovery import find_annotations, unused_files
from manifests.text.blanks import answer_list, build_blanks
from manifests.video_files.finder import VideoFinder
from manifests.video_files.tree import scan
from models.networks.vocabulary import split_words
from tests.helpers.annotations import account_of, read, write

TRACK = "1\n00:00:01,000 --> 00:00:04,000\nA cue\n"


def spans(path, **settings):
    return [(clip.start_seconds, clip.end_seconds) for clip in read(path, **settings)[1]]


def test_every_name_of_a_split_names_a_file_and_the_other_files_are_named(tmp_path):
    for name in ("train", "validation", "test", "extra"):
        write(tmp_path / f"{name}.csv", f"video,sentence\n{name},A dog\n")
    assert {row.clip_id: row.split for row in read(tmp_path)[0]} == {
        "train": "train",
        "validation": "val",
        "test": "test",
    }
    assert unused_files(tmp_path, find_annotations(tmp_path)) == ["extra.csv"]


def test_a_manifest_wins_over_a_stray_track_and_a_table_of_notes_does_not(tmp_path):
    write(tmp_path / "old/film.srt", TRACK)
    write(tmp_path / "notes.csv", "film,year\na,1999\n")
    assert [row.text for row in read(tmp_path)[0]] == ["A cue"]
    write(tmp_path / "clips.csv", "video,sentence\na,A row\n")
    assert [row.text for row in read(tmp_path)[0]] == ["A row"]
    assert unused_files(tmp_path, find_annotations(tmp_path)) == ["notes.csv", "old/film.srt"]
    assert [row.text for row in read(tmp_path, format="subtitles")[0]] == ["A cue"]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        *((names, "1.5,4") for names in ("clip_start,clip_end", "t_start,t_end", "onset,offset")),
        ("start,Duration (s)", "1.5,2.5"),
        ("start,end,duration", "1.5,4,600"),
    ],
)
def test_usual_names_of_times_are_read(names, cells, tmp_path):
    assert spans(write(tmp_path / "a.csv", f"video,sentence,{names}\na,One,{cells}\n")) == [(1.5, 4)]


@pytest.mark.parametrize("names", ["from,to", "seg_start,seg_stop", "offset,duration", "start,duration_total", "t0,t1"])
def test_other_names_of_times_are_refused_until_they_are_explained(names, tmp_path):
    path = write(tmp_path / "a.csv", f"video,sentence,{names}\na,One,1,3\n")
    with pytest.raises(DataError, match=r"would be ignored.*--data-columns"):
        read(path)
    first, second = names.split(",")
    assert spans(path, columns=f"start={first},end={second}") == [(1, 3)]
    assert spans(path, columns=f"start={first},duration={second}") == [(1, 4)]
    assert spans(path, columns="start=,end=") == [(None, None)]
    assert f"only carried along: {first}, {second}" in account_of(path, columns="start=,end=")


def test_a_column_of_splits_is_read_whatever_its_name(tmp_path):
    path = write(tmp_path / "a.csv", "video,sentence,subset\na,One,training\nb,Two,val\nc,Three,Test\n")
    assert [row.split for row in read(path)[0]] == ["train", "val", "test"]
    assert "the column subset gives the split" in account_of(path)
    write(tmp_path / "train.csv", path.read_text())
    with pytest.raises(DataError, match="line 3: its split is val, but the file's name says train"):
        read(tmp_path)
    assert {row.split for row in read(tmp_path, all_test=True)[0]} == {"test"}


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl"])
def test_unknown_columns_are_listed_and_can_be_named(name, tmp_path):
    item = {"path": "a", "text": "One", "video": "0"}
    content = {"a.csv": "path,text,video\na,One,0\n", "a.json": json.dumps([item]), "a.jsonl": json.dumps(item)}
    path = write(tmp_path / name, content[name])
    with pytest.raises(DataError, match=r"only path, text, video.*--data-columns"):
        read(path)
    (row,), _ = read(path, columns="video=path, sentence=Text")
    assert (row.clip_id, row.text, row.other_columns) == ("a", "One", (("video", "0"),))
    with pytest.raises(DataError, match="names 'begin', but the columns are path, text, video"):
        read(path, columns="video=path,sentence=text,start=begin")


def test_titles_untimed_rows_and_nameless_columns_are_accounted_for(tmp_path):
    account = account_of(write(tmp_path / "a.csv", "My clips\n,video,caption,start\n0,a,One,1\n1,b,Two,\n"))
    assert "columns read: video, caption as sentence, start; only carried along: column 1" in account
    assert "lines above the header: 1 (a.csv line 1)" in account
    assert "rows without times, which take their whole video: 1 (a.csv line 4)" in account


def workbook(path, sentence, start, number_format="General"):
    book = openpyxl.Workbook()
    for row in (["video", "sentence", "start"], ["a", sentence, start], ["a", "Two", None]):
        book.active.append(row)
    book.active["C2"].number_format = number_format
    book.active.merge_cells("C2:C3")
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("start", "number_format"),
    [
        (datetime.time(1, 30), "h:mm"),
        (datetime.time(0, 1, 30), "h:mm:ss"),
        (datetime.timedelta(seconds=90), "[h]:mm:ss"),
    ],
)
def test_a_workbooks_time_is_what_the_sheet_shows(start, number_format, tmp_path):
    assert spans(workbook(tmp_path / "a.xlsx", "One", start, number_format)) == [(90, None)]


def test_a_spreadsheets_errors_and_unsaved_formulas_are_not_data(tmp_path):
    with pytest.raises(DataError, match="row 2: the sentence is #N/A"):
        read(workbook(tmp_path / "a.xlsx", "#N/A", 1))
    with pytest.raises(DataError, match="row 2: a formula has no stored result"):
        read(workbook(tmp_path / "a.xlsx", "One", "=1+1"))
    with pytest.raises(DataError, match=r"line 2: the video is #NAME\?"):
        read(write(tmp_path / "a.csv", "video,sentence\n#NAME?,One\n"))


@pytest.mark.parametrize(
    ("caption", "word"),
    [("一个男人在公园里跑步。", "公园"), ("男の人が公園で走っています", "公園"), ("ผู้ชายกำลังวิ่งในสวน", "วิ่ง")],
)
def test_scripts_without_spaces_have_words(caption, word, tmp_path):
    sentences, _ = read(write(tmp_path / "a.csv", f"video,sentence\na,{caption}\n"))
    assert word in answer_list(build_blanks(sentences, BlanksConfig(), required=()))
    assert word in split_words(caption)


FILES = [
    *("side/day1/c1.mp4", "front/day1/c2.mp4", "day1/c3.mp4"),
    *("both.mp4", "both.jpg", "both.gif", "both/", "lost.jpg", "frames/", "odd.xyz", "disc.vob", "moved.mp4"),
]


@pytest.mark.parametrize(
    ("reference", "file"),
    [
        ("front/day1/c1.mp4", None),
        ("front/day1/c3.mp4", None),
        ("/old/day1/c3.mp4", "day1/c3.mp4"),
        ("day1/c1", "side/day1/c1.mp4"),
        ("both", "both.mp4"),
        ("both.jpg", "both.jpg"),
        ("both.gif", "both.gif"),
        ("lost.mp4", None),
        ("lost", "lost.jpg"),
        ("frames.mp4", "frames/"),
        ("odd", "odd.xyz"),
        ("odd.xyz", "odd.xyz"),
        ("disc", "disc.vob"),
        ("moved.gif", "moved.mp4"),
        ("moved.jpg", None),
    ],
)
def test_no_other_file_takes_the_place_of_a_clip(reference, file):
    assert VideoFinder(FILES, str).find(reference) == file


def test_a_link_hides_no_folder_and_a_loop_ends(tmp_path):
    for name in ("v2/a.mp4", "v2/...And Then.mp4", "v2/.b.mp4", "v2/._a.mp4", ".git/c.mp4"):
        write(tmp_path / name, "")
    (tmp_path / "latest").symlink_to("v2")
    (tmp_path / "v2/up").symlink_to("..")
    tree = scan(tmp_path)
    assert tree.files == ["v2/...And Then.mp4", "v2/a.mp4"]
    assert tree.linked == ["latest/...And Then.mp4", "latest/a.mp4"]
    assert "v2/.b.mp4" in tree.hidden
