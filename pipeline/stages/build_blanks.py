"""BuildBlanks: the sentences with the places of their blanks."""

from collections import Counter
from pathlib import Path
from typing import Any

from manifests import BlanksConfig
from manifests.formats.rows import SPLITS
from manifests.manifest import Sentence
from manifests.text.blanks import BlankSentence, build_blanks
from manifests.text.words import word_ranges
from pipeline.caching.outputs import Draft
from pipeline.config.settings import names_of
from pipeline.context import Context
from pipeline.data.stored_rows import read_rows, write_rows
from pipeline.progress import say
from pipeline.stages.base import Stage
from pipeline.stages.build_sentences import SentencesStage

_FILE = "blanks.json"
_COLUMNS = ("split", "clip_id", "text", "spans")  # format 1 calls the character ranges spans


class BlanksStage(Stage):
    name = "BuildBlanks"
    code_roots = ("manifests.text", "vfib_common.text", "manifests.formats.rows", __name__, "pipeline.data.stored_rows")
    quick = True
    priority = 3

    def __init__(self, context: Context, manifest: SentencesStage, config: BlanksConfig) -> None:
        self.manifest, self._config = manifest, config
        self.settings_read = names_of(
            "blanks", "mode", "min_count", *["show_other_answers"] * (config.mode == "single")
        )
        kind = "single" if config.mode == "single" else "multiple"  # masking and subdivision read the same blanks
        definition = {"settings": {"blanks": kind, "min_count": config.min_count}}
        definition["settings"] |= {"show_other_answers": True} if config.show_other_answers else {}
        super().__init__(context, [manifest], definition, "" if kind == "single" else kind)

    def ingredients(self) -> dict[str, Any]:
        return self.definition | {"inputs": {"the sentences": self.manifest.notes()["sentences"]}}

    def make(self, draft: Draft) -> None:
        sentences = self.manifest.sentences()
        rows = build_blanks(sentences, self._config, ())
        if self._config.mode != "single" and any(sentence.accepted or sentence.choices for sentence in sentences):
            say(f"{self.label}: not using the accepted answers and the choices, which go with --blanks-mode single")
        write_rows(draft.folder / _FILE, _COLUMNS, rows)
        counts = Counter(row.split for row in rows for _ in row.char_ranges)
        per_sentence = Counter(len(row.char_ranges) for row in rows if row.split == "train")
        draft.notes.update(counts=counts, blanks_per_sentence=sorted(per_sentence.items()))
        draft.notes["share_of_words"] = _share_of_words(sentences, rows)
        draft.notes.update(questions=sum(row.is_question for row in rows), choices=any(row.choices for row in rows))
        what = "questions" if 2 * draft.notes["questions"] > len(rows) else "blanks"
        say(f"{self.label}: " + ", ".join(f"{counts[split]:,} {split}" for split in SPLITS) + f" {what}")

    def preview(self) -> list[BlankSentence]:
        """Its rows, also before it is built. This writes nothing."""
        return self.rows() if self.complete() else build_blanks(self.manifest.preview(), self._config, ())

    def rows(self) -> list[BlankSentence]:
        return read_blanks(self.output.folder)


def _share_of_words(sentences: list[Sentence], rows: list[BlankSentence]) -> float | None:
    """Of the test captions' words, those that have become blanks. None if the test split came with its blanks."""
    captions = {
        (each.clip_id, each.text)
        for each in sentences
        if each.split == "test" and not (each.blanked or each.unanswered)
    }
    blanks = {
        (row.clip_id, row.text, *blank)
        for row in rows
        if row.split == "test" and (row.clip_id, row.text) in captions
        for blank in row.char_ranges
    }
    words = sum(len(list(word_ranges(text))) for _, text in captions)
    return len(blanks) / words if words else None


def read_blanks(folder: Path) -> list[BlankSentence]:
    return list(read_rows(folder / _FILE, BlankSentence))
