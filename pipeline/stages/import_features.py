"""Ready features in place of videos: a table of each clip's array, and then a store of them for each shard."""

import hashlib
from functools import cached_property
from typing import Any

from extractors.config import EXTRACT_VERSION
from extractors.stores.feature_store import ClipArrays
from extractors.stores.ready_features import ReadyFeatures
from extractors.video.messages import Failure
from manifests.array_names import ArrayMatch, find_arrays
from manifests.manifest import Clip
from pipeline.caching.atomic_files import digest, write_json
from pipeline.caching.outputs import Draft, Output
from pipeline.config.sections import Part
from pipeline.config.settings import flag
from pipeline.context import Context
from pipeline.errors import PipelineError
from pipeline.features.extractors import open_arrays, read_arrays, without_arrays, write_arrays
from pipeline.features.recipe import Recipe
from pipeline.hardware import machine
from pipeline.progress import say
from pipeline.stages.build_sentences import SentencesStage
from pipeline.stages.extract_features import FeaturesStage
from pipeline.stages.manifest_steps import ClipTable
from pipeline.stages.shards import cut_into_shards


class ArraysStage(ClipTable):
    """Finds and checks each clip's array. In its table, a clip's `video` is the name of that array."""

    code_roots = ("extractors.stores", "manifests", "pipeline.features.extractors", __name__)
    table_file = "arrays.json"

    def __init__(self, context: Context, sentences: SentencesStage, recipe: Recipe) -> None:
        self.recipe, self._sentences, self._rate = recipe, sentences, recipe.config.features_rate
        with open_arrays(recipe) as features:
            settings = {"arrays": digest(features.versions()), "stored": list(recipe.stream.exported_as.values())}
        rate, table = {"features_rate": self._rate} if self._rate else {}, f"{recipe.stream.name} features"
        super().__init__(context, [sentences], {"table": table, "settings": settings | rate}, table)

    def ingredients(self) -> dict[str, Any]:
        return self.definition | {"named clips": self._sentences.notes()["clips"]}

    def make(self, draft: Draft) -> None:
        named, size = self._sentences.named_clips(), 0
        with open_arrays(self.recipe) as features:
            names = self._match(named, features)
            found = {}
            with self.context.progress(self.label, len(names), "arrays") as progress:
                for clip in (clip for clip in named if clip.clip_id in names):
                    arrays = read_arrays(features, clip, names[clip.clip_id])
                    found[clip.clip_id] = {"video": names[clip.clip_id].name, "digest": _digest_of(arrays)}
                    size += sum(values.nbytes for values in arrays if values is not None)
                    progress.advance(1)
            regions = "" if arrays.grid is None else f", {len(arrays.grid)} regions of {arrays.grid.shape[1]}"
            say(f"{self.label}: vectors of {arrays.vectors.shape[1]} numbers{regions}")
            unused = {
                "arrays belong to no clip": sorted({*features.clip_names} - {each.name for each in names.values()})
            }
            for what, listed in (unused | {"files are not .npy or .npz": features.other_files}).items():
                if listed:
                    say(f"{self.label}: {len(listed):,} {what} and are not used, such as {listed[0]!r}")
        clips = [clip._replace(**found.get(clip.clip_id, {})) for clip in named]  # type: ignore[arg-type]
        write_json(draft.folder / self.table_file, {"columns": Clip._fields, "rows": clips})
        draft.notes["bytes_per_clip"] = size / len(clips)
        if self._rate and not any(each.is_whole_film for each in names.values()):
            option = flag(self.recipe.stream.name, "features_rate")
            say(f"{self.label}: not using {option}: no clip is cut from a film's array")

    def _match(self, clips: list[Clip], features: ReadyFeatures) -> dict[str, ArrayMatch]:
        names = find_arrays((clip.clip_id for clip in clips), features.clip_names)
        if not names:
            held = [f"its arrays are named like {name!r}" for name in features.clip_names[:1]]
            held += [f"it holds no .npy file, only such as {name!r}" for name in features.other_files[:1]]
            raise PipelineError(
                f"none of the {len(clips):,} clips, such as {clips[0].clip_id!r}, is in {self.recipe.ready_features}: "
                f"{held[0] if held else 'it holds no arrays'}; check {flag(self.recipe.stream.name, 'features')}"
            )
        return names

    def missing(self, clips: list[Clip]) -> list[Failure]:
        return without_arrays(self.recipe, [clip.clip_id for clip in clips if not clip.digest])


class ImportStage(FeaturesStage):
    """Takes the place of a stream's extraction, and its name. Later stages cannot tell the difference."""

    def __init__(self, context: Context, table: ArraysStage) -> None:
        self.recipe, self._table, self._shard_clips = table.recipe, table, context.settings.decode.shard_clips
        self.name, self.settings_read = self.recipe.stream.stage_name, self.recipe.settings_read
        definition = {"version": EXTRACT_VERSION, "settings": dict(self.recipe.key)}
        definition |= {"most steps": self.recipe.step_limit} if self.recipe.step_limit else {}
        super().__init__(context, [table], definition)
        self.id = digest([self.id, self._shard_clips])
        self.forced = self.name in context.settings.run.force  # a forced manifest redoes only the clips that changed

    @cached_property
    def shards(self) -> list[list[Clip]]:
        return cut_into_shards(self._table.clips, self._shard_clips)

    def sources(self, index: int) -> list[Output]:
        return []

    def reason(self, index: int) -> str | None:
        return self.staleness(index)

    def make_shards(self, todo: list[int], wanted: list[int], part: Part | None) -> None:
        needed = self._table.notes()["bytes_per_clip"] * sum(len(self.shards[index]) for index in wanted)
        machine.check_disk(self.context.cachedir, needed, f"the {self.recipe.stream.name} features")
        with open_arrays(self.recipe) as features, self.progress(todo, part) as progress:
            for index in todo:
                shard = self.shards[index]
                with self.drafting(index) as draft:
                    if draft:
                        arrays = {clip.clip_id: self._read(features, clip) for clip in shard if clip.digest}
                        write_arrays(self.recipe, arrays, draft.folder)
                        draft.notes.update(failed=self._table.missing(shard), source=str(self.recipe.ready_features))
                progress.advance(len(shard))

    def _read(self, features: ReadyFeatures, clip: Clip) -> ClipArrays:
        match = find_arrays([clip.clip_id], [clip.video]).get(clip.clip_id) if clip.video in features else None
        arrays = read_arrays(features, clip, match) if match else None
        if arrays is None or _digest_of(arrays) != clip.digest:
            raise PipelineError(
                f"{clip.video!r} in {features.path} has changed since it was checked; "
                "run again with --run-force BuildManifest"
            )
        return arrays


def _digest_of(arrays: ClipArrays) -> str:
    present = [values for values in arrays if values is not None]
    return digest([[values.shape, hashlib.sha256(values.tobytes()).hexdigest()] for values in present])
