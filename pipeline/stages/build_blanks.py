"""BuildBlanks: the sentences with the places of their blanks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from manifests import BlanksConfig
from manifests.formats.rows import SPLITS
from manifests.manifest import Sentence
from manifests.text.blanks import BlankSentence, build_blanks, single_blanks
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
        tally, test_captions = _Tally(), set[tuple[str, str]]()

        def sentences() -> Iterator[Sentence]:
            for each in self.manifest.each_sentence():
                if each.split == "test" and not (each.blanked or each.unanswered):
                    test_captions.add((each.clip_id, each.text))
                yield each

        rows = single_blanks(sentences, self._config) if self._config.mode == "single" else self._multiple(sentences())
        write_rows(draft.folder / _FILE, _COLUMNS, map(tally.add, rows))
        counts = tally.blanks
        draft.notes.update(counts=counts, blanks_per_sentence=sorted(tally.per_sentence.items()))
        draft.notes["share_of_words"] = _share_of_words(test_captions, tally.test_rows)
        draft.notes.update(questions=tally.questions, choices=tally.has_choices)
        what = "questions" if 2 * tally.questions > tally.rows else "blanks"
        say(f"{self.label}: " + ", ".join(f"{counts[split]:,} {split}" for split in SPLITS) + f" {what}")

    def _multiple(self, each_sentence: Iterable[Sentence]) -> list[BlankSentence]:
        rows = build_blanks(sentences := list(each_sentence), self._config, ())
        if any(sentence.accepted or sentence.choices for sentence in sentences):
            say(f"{self.label}: not using the accepted answers and the choices, which go with --blanks-mode single")
        return rows

    def preview(self) -> list[BlankSentence]:
        """Its rows, also before it is built. This writes nothing."""
        return self.rows() if self.complete() else build_blanks(self.manifest.preview(), self._config, ())

    def rows(self) -> list[BlankSentence]:
        return read_blanks(self.output.folder)


@dataclass
class _Tally:
    """Of rows that pass by on their way to the disk."""

    rows: int = 0
    questions: int = 0
    has_choices: bool = False
    blanks: Counter[str] = field(default_factory=Counter)
    per_sentence: Counter[int] = field(default_factory=Counter)
    test_rows: list[BlankSentence] = field(default_factory=list)

    def add(self, row: BlankSentence) -> BlankSentence:
        self.rows, self.questions = self.rows + 1, self.questions + row.is_question
        self.has_choices |= bool(row.choices)
        self.blanks[row.split] += len(row.char_ranges)
        if row.split == "train":
            self.per_sentence[len(row.char_ranges)] += 1
        elif row.split == "test":
            self.test_rows.append(row)
        return row


def _share_of_words(captions: set[tuple[str, str]], rows: list[BlankSentence]) -> float | None:
    """Of the test captions' words, those that have become blanks. None if the test split came with its blanks."""
    blanks = {
        (row.clip_id, row.text, *blank)
        for row in rows
        if (row.clip_id, row.text) in captions
        for blank in row.char_ranges
    }
    words = sum(len(list(word_ranges(text))) for _, text in captions)
    return len(blanks) / words if words else None


def read_blanks(folder: Path) -> list[BlankSentence]:
    return list(read_rows(folder / _FILE, BlankSentence))
