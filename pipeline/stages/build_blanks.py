"""BuildBlanks: the sentences with the spans of their blanks."""

from collections import Counter
from typing import Any

from manifests import BlanksConfig
from manifests.formats.rows import SPLITS
from manifests.text.blanks import BlankSentence, build_blanks
from pipeline.caching.atomic_files import read_json, write_json
from pipeline.caching.code_key import code_digest
from pipeline.caching.outputs import Draft
from pipeline.progress import say
from pipeline.stages.base import Stage
from pipeline.stages.build_manifest import Sentences
from pipeline.stages.context import Context

_FILE = "blanks.json"


class Blanks(Stage):
    name = "BuildBlanks"

    def __init__(self, context: Context, manifest: Sentences, config: BlanksConfig) -> None:
        self.manifest, self._config = manifest, config
        kind = "single" if config.mode == "single" else "multiple"  # masking and subdivision read the same blanks
        recipe = {
            "settings": {"blanks": kind, "min_count": config.min_count},
            "code": code_digest("manifests.text.blanks:build_blanks"),
        }
        super().__init__(context, [manifest], recipe, "" if kind == "single" else kind)

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"inputs": {"the sentences": self.manifest.facts()["sentences"]}}

    def make(self, draft: Draft) -> None:
        rows = build_blanks(self.manifest.sentences(), self._config)
        write_json(draft.folder / _FILE, {"columns": BlankSentence._fields, "rows": rows})
        counts = Counter(row.split for row in rows for _ in row.spans)
        per_sentence = Counter(len(row.spans) for row in rows if row.split == "train")
        draft.notes.update(counts=counts, blanks_per_sentence=sorted(per_sentence.items()))
        say(f"{self.label}: " + ", ".join(f"{counts[split]:,} {split}" for split in SPLITS) + " blanks")

    def rows(self) -> list[BlankSentence]:
        return [BlankSentence(*row) for row in read_json(self.output.folder / _FILE)["rows"]]
