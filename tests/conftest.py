import gc
import importlib
import os
import shutil
import sys

import pytest
import torch
from hypothesis import settings

from manifests.demo import render_demo
from pipeline.caching.module_sources import begin_run
from pipeline.garbage import skip_full_searches
from tests.helpers.chat_server import chat_server
from tests.helpers.colour_project import ColourProject
from tests.helpers.programs import ROOT
from tests.helpers.project import NUM_CLIPS, Project
from tests.helpers.user_package import write_files

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Slurm's tests are the longest file. They start first, so that the other worker is not idle at the end."""
    items.sort(key=lambda item: item.path.name != "test_slurm.py")


def pytest_collection_finish():
    """Spares each later search for garbage the millions of objects that the imports have made."""
    gc.freeze()
    skip_full_searches()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test sees the checkout's luigi.cfg or writes to its work folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_kept_files(tmp_path_factory, monkeypatch):
    """No test finds the embeddings that another has kept, or leaves its own among the user's."""
    folder = str(tmp_path_factory.mktemp("kept"))
    monkeypatch.setenv("HF_ASSETS_CACHE", folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)


@pytest.fixture
def user_code(tmp_path, monkeypatch):
    """Writes files into a folder that can be imported from. Python forgets them after the test."""
    folder = tmp_path / "user code"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second

    def write(files):
        write_files(folder, files)
        importlib.invalidate_caches()
        return folder

    yield write
    own = {path.stem for path in folder.iterdir()}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    begin_run()


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    """Takes the paths of a CPU with AVX-512 BF16, also for tiny models. Another CPU emulates it."""
    capabilities = torch.cpu.get_capabilities()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {**capabilities, "avx512_bf16": True})
    monkeypatch.setattr("vfib_common.bfloat16.SMALL_PARAMETERS", 0)


@pytest.fixture
def software_nvdec(tmp_path, monkeypatch):
    """Decode workers find the stand-in for PyNvVideoCodec. Gives the file in which it lists the decoders it made."""
    (tmp_path / "library").mkdir()
    shutil.copy(ROOT / "tests/helpers/software_nvdec.py", tmp_path / "library/PyNvVideoCodec.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path / "library")
    return tmp_path / "library/calls.txt"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    render_demo(folder, NUM_CLIPS)
    return folder


@pytest.fixture(scope="session")
def reference(shapes, tmp_path_factory):
    """A finished, unbroken run. Only read it."""
    project = Project(tmp_path_factory.mktemp("reference"))
    shutil.copytree(shapes, project.data)
    project.run()
    return project


@pytest.fixture
def fresh(shapes, tmp_path):
    """The data, and nothing built."""
    project = Project(tmp_path / "project")
    shutil.copytree(shapes, project.data)
    return project


@pytest.fixture
def finished(reference, tmp_path):
    """A copy of the finished run, to change."""
    return reference.copy(tmp_path / "project")


@pytest.fixture
def server():
    with chat_server() as server:
        yield server


@pytest.fixture
def colours(server, tmp_path):
    return ColourProject(tmp_path / "colours", server)


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    from tests.helpers.language_model import write_language_model

    return write_language_model(tmp_path_factory.mktemp("language_model"))


@pytest.fixture(scope="session")
def siglip(language_model, tmp_path_factory):
    from tests.helpers.image_text_model import write_image_text_model

    return write_image_text_model(tmp_path_factory.mktemp("siglip"), language_model)


@pytest.fixture(scope="session")
def smolvlm(tmp_path_factory):
    from tests.helpers.vision_language_model import write_vision_language_model

    return write_vision_language_model(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture
def models(language_model, siglip):
    """The settings of `grounded-zero-shot` with those two."""
    backbone = {
        "spatial_backbone": siglip,
        "spatial_weights": "pretrained",
        "spatial_size": None,
        "temporal_backbone": None,
    }
    return {"run_preset": "grounded", "model_variant": "grounded-zero-shot", "lm_model": language_model, **backbone}


@pytest.fixture(autouse=True)
def _ordinary_scheduling():
    """As root, an encoder such as SVT-AV1 makes its caller real-time. Later tests' processes would starve the rest."""
    if os.sched_getscheduler(0) != os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
