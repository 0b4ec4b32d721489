"""A project without videos, whose sentences give their answers away most of the time."""

import random

from tests.helpers.project import Project

THINGS = {"sky": "blue", "grass": "green", "tomato": "red", "lemon": "yellow"}


def write_manifest(path, things=THINGS):
    """120 training, 40 validation and 40 test rows, two for each clip."""
    rng, lines = random.Random(0), ["video,split,sentence,answer,id,Kind of thing,correct"]
    for at in range(200):
        thing, split = rng.choice(list(things)), "train" if at < 120 else "val" if at < 160 else "test"
        answer = things[thing] if rng.random() < 0.9 else rng.choice(list(things.values()))
        kind = "food" if thing in ("tomato", "lemon") else "nature"
        lines.append(f"clip{at // 2},{split},The {thing} is _____.,{answer},q{at:03},{kind},theirs")
    path.write_text("\n".join(lines) + "\n")


class TextProject(Project):
    def __init__(self, root):
        super().__init__(root)
        self.root.mkdir()
        self.manifest = self.root / "clips.csv"
        write_manifest(self.manifest)

    def given(self, **changes):
        own = {"data_annotations": self.manifest, "data_videos": None, "model_variant": "text"}
        return super().given(**own | {"train_learning_rate": 0.02} | changes)
