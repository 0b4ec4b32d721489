"""Clips that turn from one colour to another, with captions that name the last."""

import itertools

import numpy as np

from tests.helpers.chat_server import COLOURS
from tests.helpers.project import Project
from tests.helpers.videos import write_video

CHANGES = list(itertools.permutations(COLOURS, 2))


def write_clips(folder, splits=("test",)):
    """Six clips for each split. Returns their names, their splits and their last colours."""
    clips = []
    for split, (first, last) in itertools.product(splits, CHANGES):
        frames = (np.full((48, 64, 3), COLOURS[colour], np.uint8) for colour in [first] * 5 + [last] * 3)
        write_video(folder / f"{split}-{first}-{last}.avi", frames, rate=4)
        clips.append((f"{split}-{first}-{last}", split, last))
    return clips


class ColourProject(Project):
    """It has only a test split, and asks the `server`."""

    def __init__(self, root, server):
        super().__init__(root)
        self.server, self.manifest = server, self.data / "clips.csv"
        self.write([f"{name},{split},It ends in _____.,{last}" for name, split, last in write_clips(self.data)])

    def write(self, rows, header="video,split,sentence,answer"):
        self.rows = rows
        self.manifest.write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")

    def given(self, **changes):
        own = {"data_annotations": self.manifest, "data_videos": None, "model_variant": "chat"}
        own |= {"chat_url": self.server.url, "chat_model": "seer", "evaluate_splits": "test"}
        return super().given(**own | changes)
