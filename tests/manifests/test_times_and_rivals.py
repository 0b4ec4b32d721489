"""Times in any unit or shape are used or refused, and of two columns for one role the right one is taken."""

import json

import pytest

from manifests import DataConfig, DataError
from manifests.formats.discovery import find_annotations
from manifests.manifest import read_annotations


def read(path, text, **settings):
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    config = DataConfig(all_test=True, **settings)
    sentences, clips = read_annotations(find_annotations(path, config), path.parent, config)
    return [row.text for row in sentences], [clip.clip_id for clip in clips]


def film(times, **facts):
    return {"film.avi": {"timestamps": times, "sentences": ["A dog runs."] * len(times), **facts}}


@pytest.mark.parametrize(
    "content",
    [
        film([[50, 200]], fps=25, num_frames=500),
        film([[50, 200]], fps=25, duration=20),
        film([[2, 8]], fps=25, num_frames=500),
        film([[2, 8]], duration=7.9),
    ],
)
def test_timestamps_count_frames_where_only_that_fits_the_film(content, tmp_path):
    assert read(tmp_path / "train.json", content)[1] == ["film@2.000-8.000"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", film([[2000, 8000]], duration=20), "ends at 8000 s, but its video lasts 20"),
        ("a.json", film([[50, 20000]], fps=25, num_frames=500), "ends at 800 s"),
        ("a.json", film([[50, 200]], fps=25), "may count frames or seconds"),
        ("a.json", [{"videoID": "film", "enCap": ["A dog."], "timestamps": [[1, 2]]}], "'timestamps' may say when"),
        ("a.csv", "video,sentence,start,end,duration\nfilm,A dog.,2000,8000,20", "its video lasts 20"),
        ("a.csv", "video,sentence,start,end,fps\nfilm,A dog.,50,200,25", "may count frames or seconds"),
        ("a.csv", "video,sentence,startFrame,endFrame\nfilm,A dog.,50,200", "'startframe' would be ignored"),
        ("a.csv", "video,sentence,clipStartSec,clipEndSec\nfilm,A dog.,5,20", "would be ignored"),
        ("a.csv", "video,sentence,first_frame,last_frame\nfilm,A dog.,50,200", "would be ignored"),
        ("a.csv", "video,sentence,in,out\nfilm,A dog.,1,2\nfilm,A cat.,3,4", "'in' seems to say when"),
        ("a.csv", "video,sentence,when\nfilm,A dog.,00:01 - 00:04", "'when' seems to say when"),
        ("a.json", [{"video": "film", "sentence": "A dog.", "relevant_windows": [[2, 8]]}], "seems to say when"),
        ("a.json", [{"video": "film", "sentence": "A dog.", "meta": {"start": 2, "end": 8}}], "seems to say when"),
        ("a.csv", "video,sentence,caption\nfilm,A dog.,A cat.", 'choose, as in --data-columns "sentence=caption"'),
        ("a.csv", "video,sentence,start,end,start_time\nfilm,A dog.,50,200,2", "could each be the start"),
    ],
)
def test_what_would_be_misread_or_ignored_is_refused(name, content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(tmp_path / name, content)


def test_another_unit_is_refused_even_by_name_and_a_cut_clip_can_be_declared(tmp_path):
    table = "video,sentence,start_ms,end_ms\nfilm,A dog.,2000,8000"
    with pytest.raises(DataError, match="counts ms"):
        read(tmp_path / "a.csv", table, columns="start=start_ms,end=end_ms")
    assert read(tmp_path / "a.csv", table, columns="start=,end=")[1] == ["film"]


@pytest.mark.parametrize(
    "table",
    [
        "video,question,sentence,answer\nfilm,What runs?,A _____.,dog",
        "video,sentence,caption,answer\nfilm,A dog.,A _____.,dog",
        "video,question,sentence,answer\nfilm,A _____.,A dog.,dog",
        "key,video_id,sentence\nret0,film,A dog.",
        'video,sentence,caption,frames,size,pages\nfilm,A dog.,A dog.,300,"[240, 320]",3-5',
    ],
)
def test_of_two_columns_for_one_role_the_right_one_is_taken(table, tmp_path):
    assert read(tmp_path / "a.csv", table) == (["A dog."], ["film"])
