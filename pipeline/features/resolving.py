"""From settings to a recipe: pinning the backbone's weights, and deciding the defaults that depend on them."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from extractors.config import SHOT_SETTINGS, BackboneConfig, StreamConfig, TemporalConfig
from extractors.model_cards import card_of
from extractors.stores.ready_features import ReadyFeatures
from extractors.streams import TEMPORAL, Stream
from extractors.video.sampling import PictureKind
from pipeline.caching.atomic_files import file_digest
from pipeline.caching.code_key import CodeKey, imported_module_of
from pipeline.caching.outputs import Record, stored_outputs
from pipeline.config.presets import PRESETS
from pipeline.config.settings import Settings, flag
from pipeline.errors import PipelineError
from pipeline.features.recipe import DECODE_KEYS, LOCAL_MODEL, PER_FRAME, UNKNOWN_BACKBONE, Recipe
from vfib_common.hub_files import HubError, find_commit, folder_digest

_ENLARGED_SHOT_SIZE = 224
_NOT_IN_KEY_AS_GIVEN = {"revision", "interpolation", "int8", PER_FRAME, "store", "features_rate"}


def recipe_from_settings(settings: Settings, stream: Stream) -> Recipe:
    config = settings.of_stream(stream.name)
    if config.features:
        return recipe_of_arrays(stream, config)
    if not (isinstance(config, BackboneConfig) and config.backbone):
        setting = "features" if stream.source is None else "backbone"
        raise PipelineError(f"the stream {stream.name} has no backbone; set {flag(stream.name, setting)}")
    pinned = _PinnedBackbone(settings, stream, config)
    code = CodeKey(user=modules).digest if (modules := user_modules(config)) else None
    return Recipe(
        stream=stream,
        key=pinned.key,
        config=pinned.config,
        code=code,
        step_limit=pinned.config.step_limit,
        asked=pinned.asked,
    )


def recipe_of_arrays(stream: Stream, config: StreamConfig) -> Recipe:
    """For `config.features`. An export of vfib says how it was made."""
    assert config.features is not None
    with ReadyFeatures(config.features, stream) as features:
        made_by = features.made_by or {"backbone": UNKNOWN_BACKBONE, "weights": "unknown"}
    return Recipe(
        stream=stream,
        key=made_by | {"ready": True} | ({"features_rate": config.features_rate} if config.features_rate else {}),
        config=config,
        step_limit=config.step_limit or made_by.get("max_shots") or made_by.get("max_steps"),
        fast_shots=bool(made_by.get("fast_shots")),
    )


def user_modules(config: BackboneConfig) -> list[str]:
    """The user's module that defines the backbone, if there is one."""
    if config.is_user_code:
        return [imported_module_of(config.backbone)]
    timm = sys.modules.get("timm")  # whoever registered a network with timm has imported it
    if config.timm_name and timm and timm.is_model(config.timm_name):
        module = timm.models.model_entrypoint(config.timm_name).__module__
        return [] if module.partition(".")[0] == "timm" else [module]
    return []


class _PinnedBackbone:
    """Works out a recipe's `key`, `config` and `asked`. Where weights are gone, cached features say what they were."""

    def __init__(self, settings: Settings, stream: Stream, given: BackboneConfig) -> None:
        self._stream, self._cachedir, self.config = stream, settings.cachedir, given
        self.asked = given.model_dump(include={"backbone", "weights", "revision", "interpolation"})
        self.asked["size"] = settings.given[stream.name].get("size")
        self.key: dict[str, Any] = given.model_dump(mode="json", exclude_none=True, exclude=_NOT_IN_KEY_AS_GIVEN)
        self.key |= {"int8": True} if given.int8 else {}
        self.key |= {PER_FRAME: True} if given.backbone == "flow" and getattr(given, PER_FRAME) else {}
        if not stream.is_sound:
            is_key_frames = stream.source == PictureKind.KEY_FRAME
            self.key |= settings.decode.model_dump(include=set(DECODE_KEYS) if is_key_frames else {"frames"})
        if given.weights_file:
            self.key["weights"] = self._weights_file(Path(given.weights_file))
        if settings.run.preset == "cpu" and stream is TEMPORAL and not self.asked["size"]:
            self._choose_shot_size()
        if given.hugging_face_name:
            self._add_revision(given.hugging_face_name)
        if isinstance(self.config, TemporalConfig):
            self._follow_card(self.config)
        if given.timm_name:
            self._choose_interpolation()

    def _cached(self, matches: Callable[[Record], object]) -> Record | None:
        records = (record for _, record in stored_outputs(self._cachedir, self._stream.stage_name))
        return next(filter(matches, records), None)

    def _cached_as_asked(self) -> Record | None:
        asked = {key: self.asked[key] for key in ("backbone", "revision")}
        return self._cached(lambda record: asked.items() <= record.notes.items())

    def _weights_file(self, path: Path) -> str:
        if path.is_file():
            return f"file {file_digest(path)}"
        if record := self._cached(lambda record: record.notes.get("weights") == str(path)):
            return _key_of(record)["weights"]
        raise PipelineError(
            f"{path} does not exist; set {flag(self._stream.name, 'weights')} to a file, pretrained or random"
        )

    def _choose_shot_size(self) -> None:
        """The preset `cpu` enlarges shots for another image backbone, and where only enlarged ones are cached."""
        enlarged = self.key | {"size": _ENLARGED_SHOT_SIZE}
        is_another = self.config.backbone not in (PRESETS["cpu"]["temporal"]["backbone"], "c3d")
        if is_another or (
            not self._cached(lambda record: self.key.items() <= _key_of(record).items())
            and self._cached(
                lambda record: enlarged.items() <= _key_of(record).items() and not record.notes.get("size")
            )
        ):
            self.key, self.config = enlarged, self.config.model_copy(update={"size": _ENLARGED_SHOT_SIZE})

    def _choose_interpolation(self) -> None:
        """As the model card says, unless only bilinear features are cached. Their keys have no `interpolation`."""
        by_card = self.key | {"interpolation": "card"}
        if not (chosen := self.config.interpolation):
            stays_bilinear = not self._cached(lambda record: _key_of(record) == by_card) and self._cached(
                lambda record: _key_of(record) == self.key and not record.notes.get("interpolation")
            )
            chosen = "bilinear" if stays_bilinear else "card"
        self.key = by_card if chosen == "card" else self.key
        self.config = self.config.model_copy(update={"interpolation": chosen})

    def _add_revision(self, name: str) -> None:
        del self.key["size"]
        is_folder = Path(name).is_absolute()
        try:
            revision = _folder_revision(Path(name)) if is_folder else find_commit(name, self.config.revision)
        except HubError as error:
            if not (record := self._cached_as_asked()):
                option = flag(*self.config.follows.get("backbone", (self._stream.name, "backbone")))
                advice = error.advice or f"download it from huggingface.co on another machine and pass {option} FOLDER"
                raise PipelineError(
                    f"{self.config.backbone} is not a model's folder and cannot be fetched ({error}); {advice}"
                ) from None
            revision = _key_of(record)["revision"]
        self.key |= {"revision": revision, **({"backbone": LOCAL_MODEL} if is_folder else {})}
        self.config = self.config.model_copy(update={"revision": None if is_folder else revision})

    def _follow_card(self, config: TemporalConfig) -> None:
        """Shots are taken as a video network's card says, except where the user has said otherwise."""
        try:
            card = card_of(config)
        except HubError as error:
            if not (record := self._cached_as_asked()):
                advice = error.advice or f"check {flag(self._stream.name, 'backbone')}"
                raise PipelineError(f"{config.backbone} cannot be fetched ({error}); {advice}") from None
            card = record.notes.get("card", {})
        self.asked["card"] = card
        given = config.model_dump(include=set(SHOT_SETTINGS), exclude_none=True)
        given |= {"size": config.size} if self.asked["size"] else {}
        self.config = config.model_validate(config.model_dump() | card | given)
        if self.config.sampling:
            self.key |= self.config.model_dump(include={"size", *SHOT_SETTINGS}, exclude_none=True)


def _key_of(record: Record) -> dict[str, Any]:
    return record.ingredients["settings"]


def _folder_revision(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise HubError("there is no config.json")
    return folder_digest(folder)
