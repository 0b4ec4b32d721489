"""--decode-keep-frames false: each shard is decoded, read by every stream and deleted, a few at a time."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack

from pipeline.config.sections import Part
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.extract_features import ExtractorStage
from pipeline.stages.shards import ShardWriters

SHARDS_ON_DISK = 3
"""One is decoded while two are read."""


def stream_shards(decode: DecodeStage, readers: Sequence[ExtractorStage], todo: list[int], part: Part | None) -> None:
    """Build these shards of all the `readers`. Their networks share one device."""
    with decode.context.device() as device, ShardWriters(SHARDS_ON_DISK) as writers, ExitStack() as running:
        decode_shard = running.enter_context(decode.shard_maker(todo, todo[:SHARDS_ON_DISK], part, temporary=True))
        extractions = [
            (
                threading.Semaphore(each.extractor.shards_at_once),
                running.enter_context(each.shard_maker(own, part, device)),
            )
            for each in readers
            if (own := list(filter(each.needs_upstream, todo)))
        ]

        def pass_through(index: int) -> None:
            decode_shard(index)
            for turn, extract_shard in extractions:
                with turn:
                    extract_shard(index)
            decode.drop_if_temporary(index)

        writers.write(pass_through, todo)
