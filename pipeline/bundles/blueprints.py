"""From settings to the blueprint of a method. This loads no torch."""

from collections.abc import Mapping
from typing import Any

from extractors.streams import SPATIAL, Stream, stream_with_view
from extractors.video.sampling import FLOW_CHANNELS_OF_PLACE
from models.blueprint import Blueprint, PublishedModel
from models.method_settings import MethodSettings, PublishedModelConfig
from models.methods.variants import find_variant
from models.pretrained import hub
from pipeline.config.settings import Name, Settings, flag, names_of
from pipeline.errors import PipelineError
from pipeline.features.recipe import LOCAL_MODEL, UNKNOWN_BACKBONE, Recipe
from pipeline.features.resolving import recipe_from_settings


def empty_blueprint(settings: Settings, recipes: Mapping[str, Recipe]) -> Blueprint:
    """Of the variant that the settings name, with its pretrained models pinned. It has nothing of the data yet.

    `recipes` are by stream.
    """
    image_text = _image_text_model(settings, recipes)
    of_place = {view: FLOW_CHANNELS_OF_PLACE for each in recipes.values() if each.is_flow for view in each.stream.views}
    blueprint = Blueprint(
        model=settings.model,
        words=(),
        answers=(),
        channels_of_place=of_place,
        seed=settings.train.seed,
        image_text=image_text,
    )
    pinned = (hub.pin(group) if isinstance(group, PublishedModelConfig) else group for group in groups_of(settings))
    return blueprint.with_settings(*pinned)


def groups_of(settings: Settings) -> list[MethodSettings]:
    """The values of the variant's own settings."""
    return [settings.of_method(group) for group in find_variant(settings.model.variant).settings]


def published_models(blueprint: Blueprint) -> list[PublishedModelConfig]:
    groups = map(blueprint.settings_of, find_variant(blueprint.model.variant).settings)
    return [group for group in groups if isinstance(group, PublishedModelConfig)]


def key_values(blueprint: Blueprint) -> dict[str, Any]:
    """The variant's own settings as they go into a key, where a pretrained model is the same in any folder."""
    values: dict[str, Any] = {}
    for group in map(blueprint.settings_of, find_variant(blueprint.model.variant).settings):
        own = group.model_dump(mode="json", exclude=set(group.not_in_key))
        if isinstance(group, PublishedModelConfig):
            own = {key: value for key, value in own.items() if key != "revision"} | {"model": hub.identify(group)}
        values |= {f"{group.section}.{key}": value for key, value in own.items()}
    return values


def notices_of(blueprint: Blueprint) -> list[str]:
    variant = find_variant(blueprint.model.variant)
    return variant.method_class.notices(blueprint) if variant.method else []


def settings_read_by(settings: Settings) -> set[Name]:
    """Those that the variant of these settings reads, besides those of its streams."""
    variant = find_variant(settings.model.variant)
    names = names_of("model", "variant", *variant.model_settings) | (names_of("train") if variant.learns else set())
    names = names.union(*(names_of(group.section) for group in variant.settings))
    if (stream := _image_text_stream(settings)) and settings.of_stream(stream.name).features:
        names |= names_of(stream.name, "backbone", "revision")
    unread = [*variant.unread_settings, *([] if settings.model.tuned_stages else ["train.backbone_learning_rate"])]
    return {name for name in names if ".".join(name) not in unread}


def _image_text_stream(settings: Settings) -> Stream | None:
    name = settings.model.variant
    if not (variant := find_variant(name)).uses_image_text_model:
        return None
    if not variant.method_class.views:
        raise PipelineError(f"{name} uses the image-text model of its first view, so it must have views")
    return stream_with_view(variant.method_class.views[0])


def _image_text_model(settings: Settings, recipes: Mapping[str, Recipe]) -> PublishedModel | None:
    """The model that made the vectors of the variant's first view. Its text tower has the same space."""
    if not (stream := _image_text_stream(settings)):
        return None
    recipe = recipes[stream.name]
    made_by = recipe.backbone.model_dump() if recipe.backbone else recipe.made_by
    if made_by["backbone"] in (LOCAL_MODEL, UNKNOWN_BACKBONE) and "backbone" in settings.given[stream.name]:
        # Ready features that do not say where their model is. The user does.
        named = recipe_from_settings(settings.vary(**{stream.name: {"features": None}}), stream)
        if made_by["backbone"] == LOCAL_MODEL and named.key.get("revision") != made_by["revision"]:
            raise PipelineError(f"{recipe.ready_features} was not made by {flag(stream.name, 'backbone')}; check both")
        made_by = named.config.model_dump()
    backbone, weights = made_by["backbone"], made_by["weights"]
    if not backbone.startswith("hf/") or backbone == LOCAL_MODEL or weights != "pretrained":
        kind, example = ("SigLIP or CLIP", "google/siglip2-base-patch16-224")
        if stream is not SPATIAL:
            kind, example = "X-CLIP", "microsoft/xclip-base-patch32"
        raise PipelineError(
            f"{settings.model.variant} needs the features of a pretrained {kind} model, not {backbone} with {weights} "
            f"weights; name that model with {flag(stream.name, 'backbone')}, such as hf/{example}"
        )
    return PublishedModel(name=backbone.removeprefix("hf/"), revision=made_by.get("revision"))
