"""BuildBlanks: the sentences with the places of their blanks."""

from collections import Counter
from typing import Any

from manifests import BlanksConfig
from manifests.formats.rows import SPLITS
from manifests.text.blanks import BlankSentence, build_blanks
from pipeline.caching.atomic_files import read_json, write_json
from pipeline.caching.outputs import Draft
from pipeline.progress import say
from pipeline.stages.base import Stage
from pipeline.stages.build_manifest import SentencesStage
from pipeline.stages.context import Context

_FILE = "blanks.json"
_COLUMNS = ("split", "clip_id", "text", "spans")  # format 1 calls the character ranges spans


class BlanksStage(Stage):
    name = "BuildBlanks"
    code_roots = ("manifests.text", __name__)
    quick = True
    priority = 3

    def __init__(
        self, context: Context, manifest: SentencesStage, config: BlanksConfig, *, for_training: bool = True
    ) -> None:
        self.manifest, self._config = manifest, config
        self._required = ("train", "val") if for_training else ()
        kind = "single" if config.mode == "single" else "multiple"  # masking and subdivision read the same blanks
        recipe = {"settings": {"blanks": kind, "min_count": config.min_count, "required splits": list(self._required)}}
        super().__init__(context, [manifest], recipe, "" if kind == "single" else kind)

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"inputs": {"the sentences": self.manifest.notes()["sentences"]}}

    def make(self, draft: Draft) -> None:
        rows = build_blanks(self.manifest.sentences(), self._config, self._required)
        write_json(draft.folder / _FILE, {"columns": _COLUMNS, "rows": rows})
        counts = Counter(row.split for row in rows for _ in row.char_ranges)
        per_sentence = Counter(len(row.char_ranges) for row in rows if row.split == "train")
        draft.notes.update(counts=counts, blanks_per_sentence=sorted(per_sentence.items()))
        say(f"{self.label}: " + ", ".join(f"{counts[split]:,} {split}" for split in SPLITS) + " blanks")

    def rows(self) -> list[BlankSentence]:
        return [BlankSentence(*row) for row in read_json(self.output.folder / _FILE)["rows"]]
