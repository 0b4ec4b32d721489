"""Blank-sentence data sets: one blank per sentence, or the several of the paper's section 3.2."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from manifests.config import BlanksConfig
from manifests.errors import DataError
from manifests.formats.rows import Extras
from manifests.manifest import Sentence
from manifests.text.words import BLANK, BLANK_MARK, WORD, is_content_word, word_ranges
from vfib_common.text import fold

_LSMDC_MIN_COUNT = 50
_LSMDC_SENTENCES = 100_000


@dataclass(frozen=True, slots=True)
class BlankSentence(Extras):
    """The raw, cased sentence and where its blanks are. Each model tokenises for itself."""

    split: str
    clip_id: str
    text: str
    char_ranges: list[tuple[int, int]]

    def answers(self) -> list[str]:
        """The answer of each blank in lower case, or empty strings if the test split withholds its answers."""
        return ["" if self.unanswered else fold(self.text[start:end]) for start, end in self.char_ranges]

    def pieces(self) -> tuple[str, ...]:
        """The text before, between and after the blanks that are asked for: all that a model may see."""
        pieces, asked = self.all_pieces()
        edges = [0, *(blank + 1 for blank in asked), len(pieces)]
        return tuple(BLANK_MARK.join(pieces[start:end]) for start, end in itertools.pairwise(edges))

    def all_pieces(self) -> tuple[tuple[str, ...], list[int]]:
        """The text around all hidden blanks, `other_blanks` included, and the indices of those that are asked for."""
        blanks = sorted([*map(tuple, self.char_ranges), *self.other_blanks])
        edges = [0, *(edge for char_range in blanks for edge in char_range), len(self.text)]
        pieces = tuple(self.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return pieces, [at for at, blank in enumerate(blanks) if blank not in self.other_blanks]


def default_min_count(num_sentences: int) -> int:
    """LSMDC's threshold at LSMDC's size, falling with the square root of the size: 7 for 2,000 sentences."""
    return max(1, round(_LSMDC_MIN_COUNT * math.sqrt(min(1.0, num_sentences / _LSMDC_SENTENCES))))


def build_blanks(
    sentences: list[Sentence], config: BlanksConfig, required: Sequence[str] = ("train", "val")
) -> list[BlankSentence]:
    """Raises if one of the `required` splits would have no blank."""
    single = list(single_blanks(lambda: sentences, config))
    require_splits(required, {blank.split for blank in single})
    if config.mode == "single":
        return single
    if any(sentence.is_question for sentence in sentences):
        raise DataError(f"a question has one answer and no blanks to mask; leave out --blanks-mode {config.mode}")
    has_training = any(sentence.split == "train" for sentence in sentences)
    answers = answer_list(single) if has_training else [word for blank in single for word in blank.answers()]
    answered = [sentence for sentence in sentences if not sentence.unanswered]
    return [*_multiple_blanks(answered, set(answers)), *(blank for blank in single if blank.unanswered)]


def single_blanks(read: Callable[[], Iterable[Sentence]], config: BlanksConfig) -> Iterator[BlankSentence]:
    """One for each blank. It reads the sentences twice, so that they need not all be in memory."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    num_captions = Counter[str]()
    for each in read():
        is_caption = each.char_range is None
        counts[each.split].update(
            fold(each.text[start:end]) for start, end in (word_ranges(each.text) if is_caption else ())
        )
        num_captions[each.split] += is_caption
    frequent = {
        split: _frequent_words(counts[split], config.min_count or default_min_count(num_captions[split]))
        for split in (["train"] if "train" in counts else counts)
    }
    for each in read():
        for blank in _single_blanks(each, frequent["train" if "train" in frequent else each.split]):
            yield replace(blank, other_blanks=()) if config.show_other_answers else blank


def require_splits(required: Sequence[str], with_blanks: Collection[str]) -> None:
    if empty := [split for split in required if split not in with_blanks]:
        raise DataError(
            f"the {empty[0]} split has no blanks; add sentences of at least three clips, "
            "raise --data-limit, or lower --blanks-min-count"
        )


def answer_list(blanks: list[BlankSentence]) -> list[str]:
    """The words that a model can answer: those of the training split alone."""
    return sorted({answer for blank in blanks if blank.split == "train" for answer in blank.answers()})


def _frequent_words(counts: Counter[str], threshold: int) -> set[str]:
    return {word for word, count in counts.items() if count >= threshold and is_content_word(word)}


def _ranges_of(words: set[str], text: str) -> list[tuple[int, int]]:
    return [(start, end) for start, end in word_ranges(text) if fold(text[start:end]) in words]


def _single_blanks(sentence: Sentence, frequent: set[str]) -> list[BlankSentence]:
    extras = sentence.extras()
    if sentence.unanswered:
        char_ranges = [match.span() for match in BLANK.finditer(sentence.text)]
        return [BlankSentence(sentence.split, sentence.clip_id, sentence.text, char_ranges, **extras)]
    if sentence.blanked is not None and sentence.char_range is not None:
        text, char_ranges = sentence.blanked, [sentence.char_range]
    else:
        text, char_ranges = sentence.text, _ranges_of(frequent, sentence.text)
    return [BlankSentence(sentence.split, sentence.clip_id, text, [each], **extras) for each in char_ranges]


def _multiple_blanks(sentences: list[Sentence], answers: set[str]) -> Iterator[BlankSentence]:
    """Each distinct sentence once, with a blank for each of its own answers and for every word in `answers`."""
    copies: dict[tuple[str, ...], list[Sentence]] = defaultdict(list)
    for sentence in sentences:
        copies[sentence.split, sentence.clip_id, sentence.context, *WORD.findall(fold(sentence.text))].append(sentence)
    for group in copies.values():
        first = group[0]
        own = {fold(copy.blanked[slice(*copy.char_range)]) for copy in group if copy.blanked and copy.char_range}
        found = [*_ranges_of(answers, first.text), *_ranges_of(own, first.text), *_ranges_of_phrases(own, first.text)]
        char_ranges: list[tuple[int, int]] = []
        for start, end in sorted(found, key=lambda char_range: (char_range[0], -char_range[1])):
            if not char_ranges or start >= char_ranges[-1][1]:
                char_ranges.append((start, end))
        if char_ranges:
            yield BlankSentence(
                first.split,
                first.clip_id,
                first.text,
                char_ranges,
                context=first.context,
                other_columns=first.other_columns,
            )


def _ranges_of_phrases(answers: set[str], text: str) -> Iterator[tuple[int, int]]:
    """The character ranges of the answers that are not a single word, such as `ice cream`."""
    for answer in answers:
        if not WORD.fullmatch(answer):
            pattern = rf"(?<!\w){re.escape(answer)}(?!\w)"
            yield from (match.span() for match in re.finditer(pattern, text.replace("’", "'"), re.IGNORECASE))
