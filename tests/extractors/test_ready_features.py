"""Arrays as users save them."""

import pickle

import h5py
import numpy as np
import pytest

from extractors import ExtractorError
from extractors.stores.feature_store import FeatureStore, write_features
from extractors.stores.ready_features import ReadyFeatures
from extractors.stores.views import ViewReader
from extractors.streams import SPATIAL, TEMPORAL
from manifests import DataError
from manifests.array_names import match_arrays
from tests.extractors.test_backbones import Payload

VALUES = np.arange(24.0).reshape(2, 3, 4)


def save(arrays, form, folder):
    if form == "npy":
        for name, values in arrays.items():
            (folder / "arrays" / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(folder / "arrays" / f"{name}.npy", values)
        return folder / "arrays"
    with h5py.File(folder / "arrays.hdf5", "w") as file:
        for name, values in arrays.items():
            file.create_dataset(f"{name}/c3d" if form == "groups" else name, data=values)
    return folder / "arrays.hdf5"


def read_all(path, stream=SPATIAL):
    with ReadyFeatures(path, stream) as features:
        return {name: features.read(name) for name in features.clip_names}


@pytest.mark.parametrize("form", ["npy", "hdf5", "groups"])
@pytest.mark.parametrize(
    ("values", "grid", "vectors"),
    [
        (VALUES[0, 0], [[0, 1, 2, 3]], [[0, 1, 2, 3]]),
        (VALUES[0], [[8, 9, 10, 11]], VALUES[0]),
        (VALUES, VALUES[1], [[4, 5, 6, 7], [16, 17, 18, 19]]),
    ],
    ids=["D", "T,D", "T,regions,D"],
)
def test_each_shape_gives_its_views(form, values, grid, vectors, tmp_path):
    path = save({"film/a.b": values, "é c": values}, form, tmp_path)
    for stream, view, expected in [(SPATIAL, "grid", grid), (SPATIAL, "frames", vectors), (TEMPORAL, "shots", vectors)]:
        write_features(tmp_path / f"{view}.h5", read_all(path, stream))
        found, counts = ViewReader(FeatureStore([tmp_path / f"{view}.h5"]), view).read(["film/a.b", "é c", "absent"])
        assert counts.tolist() == [len(expected), len(expected), 0]
        np.testing.assert_array_equal(found[1, : len(expected)], expected)


@pytest.mark.parametrize(
    "values",
    [VALUES.astype(">f4"), np.asfortranarray(VALUES), VALUES.astype("u1")],
    ids=["big-endian", "fortran", "bytes"],
)
def test_byte_order_layout_and_type_do_not_matter(values, tmp_path):
    write_features(tmp_path / "store.h5", read_all(save({"a": values}, "npy", tmp_path)))
    np.testing.assert_array_equal(FeatureStore([tmp_path / "store.h5"]).grid("a"), VALUES[1])


@pytest.mark.parametrize("form", ["npy", "hdf5"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((2, 2, 3, 4)), r"has the shape \(2, 2, 3, 4\); give"),
        (np.zeros((0, 4)), r"has the shape \(0, 4\)"),
        (np.float32(3), r"has the shape \(\)"),
        (np.zeros((2, 5)), r"has the shape \(2, 5\), but 'a' has \(3, 4\)"),
        (VALUES, r"has the shape \(2, 3, 4\), but 'a' has \(3, 4\)"),
        (np.array([1, 2, 3, np.nan]), "NaN or infinity"),
        (np.array([1, 2, 3, -np.inf]), "NaN or infinity"),
        (np.array([1, 2, 3, -1e6]), "reaches 1e.06.*float16"),
        (np.full(4, 1e-9), "reaches 1e-09.*float16"),
        (np.array([b"1", b"2", b"3", b"4"]), "not real numbers"),
        (np.ones(4, complex), "not real numbers"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_an_unusable_array_is_refused_by_name(form, values, message, tmp_path):
    with pytest.raises(ExtractorError, match=f"odd.*{message}"):
        read_all(save({"a": VALUES[0], "odd": values}, form, tmp_path))


@pytest.mark.parametrize("kind", ["objects", "pickle", "cut", "empty"])
def test_a_file_that_is_no_plain_array_is_refused_and_never_unpickled(kind, tmp_path):
    path, payload = save({"odd": VALUES}, "npy", tmp_path) / "odd.npy", Payload(tmp_path / "ran")
    if kind == "objects":
        np.save(path, np.array([payload], object))
    else:
        path.write_bytes({"pickle": pickle.dumps(payload), "cut": path.read_bytes()[:-8], "empty": b""}[kind])
    with pytest.raises(ExtractorError, match=r"odd\.npy holds pickled objects, is cut short"):
        read_all(path.parent)
    with pytest.raises(ExtractorError, match=r"odd\.npy is not a whole HDF5 file"):
        read_all(path)
    assert not (tmp_path / "ran").exists()


def test_an_array_in_another_file_is_refused(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["far"] = h5py.ExternalLink(str(save({"a": VALUES}, "hdf5", tmp_path)), "a")
    with pytest.raises(ExtractorError, match=r"'far' in .* points elsewhere"):
        read_all(tmp_path / "all.h5")


def test_arrays_are_matched_like_videos_and_never_taken_from_another_clip():
    clips = ["film/a", "b", "007", "Xy", "xY", "c@1.000-2.000"]
    assert match_arrays(clips, ["a", "deep/b.mp4", "7", "Xy", "c"]) == {
        "film/a": "a",
        "b": "deep/b.mp4",
        "007": "7",
        "Xy": "Xy",
    }
    with pytest.raises(DataError, match="several arrays could be that of the clip 'a'"):
        match_arrays(["a"], ["rgb/a", "flow/a"])
    with pytest.raises(DataError, match="'a/clip' and 'b/clip' both fit the array 'clip'"):
        match_arrays(["a/clip", "b/clip"], ["clip"])
