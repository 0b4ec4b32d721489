"""Published data sets in their own layouts, with made-up rows."""

import json
from typing import get_args

import pytest

from manifests import DataError
from manifests.config import FormatName
from manifests.formats.catalogue import FORMATS
from manifests.formats.discovery import all_paths, find_annotations, unused_files
from tests.helpers.annotations import account_of, read, write


def rows(path, **settings):
    return [(row.split, row.clip_id, row.text) for row in read(path, **settings)[0]]


def msrvtt(*splits):
    videos = [
        {"category": 9, "video_id": f"video{at}", "start time": 7.5, "end time": 20.0, "split": split}
        for at, split in splits
    ]
    sentences = [{"caption": f"dog {at}", "video_id": f"video{at}", "sen_id": at} for at, _ in splits]
    return json.dumps({"info": {"year": "2016"}, "videos": videos, "sentences": sentences})


def test_msrvtt_keeps_its_splits_and_categories_and_its_clips_are_not_cut_again(tmp_path):
    write(tmp_path / "train_val_videodatainfo.json", msrvtt((0, "train"), (1, "validate")))
    write(tmp_path / "test_videodatainfo.json", msrvtt((2, "test")))
    assert rows(tmp_path) == [("test", "video2", "dog 2"), ("train", "video0", "dog 0"), ("val", "video1", "dog 1")]
    assert read(tmp_path)[0][0].other_columns == (("sen_id", "2"), ("category", "9"))
    assert "format msrvtt, from test_videodatainfo.json, train_val_videodatainfo.json" in account_of(tmp_path)
    assert "not used: start time, end time" in account_of(tmp_path)


MSVD = {
    "video_corpus.csv": (
        "VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\r\r\n"
        '-aaaaaaaaaa,5,15,1,clean,9,English,"A dog, running"\r\r\n'
        "-aaaaaaaaaa,5,15,2,clean,9,German,Ein Hund\r\r\n"
        "-aaaaaaaaaa,5,15,3,unverified,9,English,\r\r\n"
        'bbbbb_bbbbb,0,7,4,clean,9,English,A 5" cat\r\r\n'
        "ccccccccccc,1,2,5,clean,9,English,A bird\r\r\n"
    ),
    "AllVideoDescriptions.txt": (
        '# A title\n#\n\n-aaaaaaaaaa_5_15 A dog, running\n-aaaaaaaaaa_5_15\nbbbbb_bbbbb_0_7 A 5" cat\n'
        "ccccccccccc_1_2 A bird\n"
    ),
}


@pytest.mark.parametrize("name", MSVD)
def test_both_files_of_msvd_give_its_english_sentences_in_the_usual_split(name, tmp_path):
    write(tmp_path / name, MSVD[name])
    assert len(rows(tmp_path)) == 3
    write(tmp_path / "youtube_mapping.txt", "-aaaaaaaaaa_5_15 vid1201\nbbbbb_bbbbb_0_7 vid1301\n")
    assert rows(tmp_path) == [("val", "-aaaaaaaaaa_5_15", "A dog, running"), ("test", "bbbbb_bbbbb_0_7", 'A 5" cat')]
    assert "empty or overlong sentence: 1 (" in account_of(tmp_path)
    assert "lacks their clip: 1 (" in account_of(tmp_path)
    assert [path.name for path in all_paths(find_annotations(tmp_path))] == [name, "youtube_mapping.txt"]


def test_msvds_table_may_have_been_saved_by_a_spreadsheet(tmp_path):
    path = write(
        tmp_path / "a.csv", "\ufeffvideoid; start;end;language;description\nabc;5.0;1.5E+01;English.;A dog, wet\n"
    )
    assert rows(path) == [("train", "abc_5_15", "A dog, wet")]


def test_lsmdcs_captions_with_their_columns_turned_round_are_refused(tmp_path):
    write(tmp_path / "LSMDC16_annos_training.csv", "A dog runs.\t" + "00.00.01.000\t" * 4 + "0001_Film_1\n")
    with pytest.raises(DataError, match="has its sentences in the first column"):
        rows(tmp_path)


def test_vatex_is_split_by_its_file_names_and_what_it_does_not_use_is_named(tmp_path):
    for name in ("training_v1.0", "validation_v1.0", "public_test_english_v1.1"):
        clip = {"videoID": f"{name[:3]}_000002_000012", "enCap": ["A dog.", "A cat."], "chCap": ["狗"]}
        write(tmp_path / f"vatex_{name}.json", json.dumps([clip]))
    write(tmp_path / "vatex_private_test_without_annotations.json", '[{"videoID": "x"}]')
    assert rows(tmp_path)[::2] == [
        ("test", "pub_000002_000012", "A dog."),
        ("train", "tra_000002_000012", "A dog."),
        ("val", "val_000002_000012", "A dog."),
    ]
    assert "not used: chCap" in account_of(tmp_path)
    assert unused_files(tmp_path, find_annotations(tmp_path)) == ["vatex_private_test_without_annotations.json"]


def test_activitynet_gives_spans_of_whole_videos(tmp_path):
    video = {"duration": 9, "timestamps": [[-0.01, 4.5], [6, 5]], "sentences": ["  A dog.", "Backwards."]}
    for name in ("train", "val_1", "val_2"):
        write(tmp_path / f"{name}.json", json.dumps({f"v_{name[0]}": video}, indent=1))
    assert rows(tmp_path) == [
        (split, f"v_{name}@0.000-4.500", "A dog.") for split, name in [("train", "t"), ("val", "v"), ("test", "v")]
    ]
    assert "do not end after they start: 3 (train.json v_t sentence 2" in account_of(tmp_path)


def test_tgif_names_a_gif_by_its_url_and_reads_its_lists_of_splits(tmp_path):
    urls = [f"https://example.org/{number}/gif_{number}.gif" for number in range(4)]
    write(tmp_path / "tgif-v1.0.tsv", "".join(f'{url}\ta "dog\n' for url in urls) + f"{urls[0]}\ta\tb\n")
    for split, url in zip(("train", "val", "test"), urls, strict=False):
        write(tmp_path / f"splits/{split}.txt", url + "\n")
    assert rows(tmp_path) == [(split, f"gif_{at}.gif", 'a "dog') for at, split in enumerate(("train", "val", "test"))]
    assert "no file in splits/ lists them: 1 (tgif-v1.0.tsv line 4)" in account_of(tmp_path)
    assert "not a URL and a sentence: 1 (tgif-v1.0.tsv line 5)" in account_of(tmp_path)


def test_fiber_has_phrases_and_every_accepted_answer(tmp_path):
    blank = {"video_id": "-x", "video_start_time": 2, "video_end_time": 12, "masked_caption": "_____ runs."}
    write(tmp_path / "train.json", json.dumps([blank | {"label": "A dog"}]))
    more = {"label": "A cat", "additional_answers": [["a pet", "kitten"], ["a pet"]]}
    write(tmp_path / "val.json", json.dumps([blank | more]))
    assert [(row.split, row.clip_id, row.text[slice(*row.char_range)], row.accepted) for row in read(tmp_path)[0]] == [
        ("train", "-x_000002_000012", "A dog", ()),
        ("val", "-x_000002_000012", "A cat", ("a pet", "kitten")),
    ]


def test_a_doubt_is_settled_by_the_setting_and_a_wrong_choice_is_named(tmp_path):
    write(tmp_path / "info.json", msrvtt((0, "val")))
    write(tmp_path / "AllVideoDescriptions.txt", MSVD["AllVideoDescriptions.txt"])
    with pytest.raises(DataError, match="msrvtt and msvd; choose one with --data-format"):
        read(tmp_path)
    assert rows(tmp_path, format="msrvtt") == [("val", "video0", "dog 0")]
    with pytest.raises(DataError, match="no files of the format tgif"):
        read(tmp_path, format="tgif")
    with pytest.raises(DataError, match=r"info\.json: Input should be a valid array"):
        read(tmp_path / "info.json", format="vatex")
    with pytest.raises(DataError, match=r"info\.json: Invalid JSON"):
        read(write(tmp_path / "info.json", msrvtt((0, "val"))[:-5]))


def test_the_setting_offers_every_format():
    assert set(get_args(FormatName)) == {each.name for each in FORMATS.values()}
