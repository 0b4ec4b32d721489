"""Finding the video file that an annotation names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

from manifests.errors import DataError
from manifests.video_files.listing import VIDEO_SUFFIXES

# Not any two or three letters: rocky.ii.srt and day.one.srt have no tag.
_LANGUAGES = """
    ar ara bg bn ca cs da dan de deu ger el en eng es spa fa fi fin fr fra fre he hi hin hr hu id it ita ja jpn ko kor
    nb nl nld dut no nor pl pol pt por ro ru rus sk sr sv swe ta th tr tur uk ur vi zh zho chi ad cc sdh forced
    dialogue
"""
LANGUAGE_TAGS = re.compile(rf"(\.({'|'.join(_LANGUAGES.split())})([-_][A-Za-z]{{2,4}})?)+$")


def without_suffix(name: str) -> str:
    """Drops only a video's extension, since LSMDC's ids contain dots."""
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


def _loose(name: str) -> str:
    """A file's name without what varies by system or spreadsheet: case, Unicode form, leading zeros."""
    stem = unicodedata.normalize("NFC", without_suffix(name.rpartition("/")[2])).casefold()
    return stem.lstrip("0") if stem.isdigit() else stem


class VideoFinder:
    """Matches a name in an annotation (an id, a file name or a path) to a file of the listing."""

    def __init__(self, names: Iterable[str], digest: Callable[[str], str]) -> None:
        self._digest = digest
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_untagged_name: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_name[_loose(name)].append(name)
            stem = without_suffix(name)
            if (untagged := LANGUAGE_TAGS.sub("", stem)) != stem:  # make.it.srt was read as film make
                self._by_untagged_name[_loose(untagged)].append(name)

    def find(self, reference: str) -> str | None:
        candidates = self._by_name.get(_loose(reference)) or self._by_untagged_name.get(_loose(reference), [])
        if "/" in (reference := re.sub(r"^(\.{0,2}/)+", "", reference)):  # cats/1.mp4 is never dogs/1.mp4
            candidates = [name for name in candidates if "/" not in name or _folder(name) == _folder(reference)]
        if len(candidates) < 2:
            return next(iter(candidates), None)
        scores = {name: _agreement(reference, name) for name in candidates}
        top = max(scores.values())
        best = [name for name in candidates if scores[name] == top]
        if len({self._digest(name) for name in best}) > 1:
            raise DataError(
                f"the video {reference!r} may be {' or '.join(best[:3])}; write its folder and extension in the "
                "video column, or set --data-videos to a folder that holds only one of them"
            )
        return best[0]


def _folder(path: str) -> str:
    return _loose(path.rpartition("/")[0])


def _agreement(reference: str, name: str) -> tuple[int, bool, bool]:
    """How many trailing parts of the two paths agree, whether the file names do, and whether all of it does."""
    name = unicodedata.normalize("NFC", name)
    wanted, found = reference.split("/")[::-1], name.split("/")[::-1]
    agree = [_loose(a) == _loose(b) for a, b in zip(wanted, found, strict=False)]
    return [*agree, False].index(False), wanted[0] in (found[0], without_suffix(found[0])), reference == name
