"""Which of a user's arrays of features belongs to which clip."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from manifests.errors import DataError
from manifests.video_files.finder import VideoFinder

_SPAN = re.compile(r"@[\d.]*-[\d.]*$")


class ArrayMatch(NamedTuple):
    name: str
    is_whole_film: bool = False
    """Whether the clip is only a stretch of it."""


def film_of(clip_id: str) -> str:
    """The id without its times."""
    return _SPAN.sub("", clip_id)


def find_arrays(clip_ids: Iterable[str], array_names: Collection[str]) -> dict[str, ArrayMatch]:
    """As `match_arrays`, but a clip with times that has no array of its own gets that of its film."""
    wanted = list(clip_ids)
    found = {clip_id: ArrayMatch(name) for clip_id, name in match_arrays(wanted, array_names).items()}
    films = {clip_id: film for clip_id in wanted if clip_id not in found and (film := film_of(clip_id)) != clip_id}
    of_films = match_arrays(films.values(), array_names)
    return found | {clip_id: ArrayMatch(of_films[film], True) for clip_id, film in films.items() if film in of_films}


def match_arrays(clip_ids: Iterable[str], array_names: Collection[str]) -> dict[str, str]:
    """Map clip ids to array names: by exact name, or else by the rules for finding a video. Omits unmatched clips."""
    wanted, names = list(dict.fromkeys(clip_ids)), set(array_names)
    found = {clip_id: clip_id for clip_id in wanted if clip_id in names}
    finder = VideoFinder(sorted(names - found.keys()), digest=str, any_extension=False)
    for clip_id in (clip_id for clip_id in wanted if clip_id not in found):
        try:
            if name := finder.find(clip_id):
                found[clip_id] = name
        except DataError:
            raise DataError(f"several arrays could be that of the clip {clip_id!r}; name one exactly so") from None
    owners: dict[str, str] = {}
    for clip_id, name in found.items():
        if owners.setdefault(name, clip_id) != clip_id:
            raise DataError(
                f"the clips {owners[name]!r} and {clip_id!r} both fit the array {name!r}; give each its own"
            )
    return found
