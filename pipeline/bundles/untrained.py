"""A bundle that is made from settings alone, for methods that need no training."""

from pathlib import Path

from extractors.streams import stream_with_view
from models.method_settings import PublishedModelConfig
from models.methods.combination import members_of, parse
from models.methods.variants import METHOD_VARIANTS, VARIANTS, find_variant
from models.model_header import StoredMember
from pipeline.bundles.blueprints import empty_blueprint, groups_of, settings_read_by
from pipeline.bundles.bundle import DECODE_SETTINGS, Bundle
from pipeline.config.presets import PRESETS, UNTRAINED
from pipeline.config.settings import Name, Settings, names_of
from pipeline.features.resolving import recipe_from_settings
from pipeline.features.speech import SpeechModel
from pipeline.progress import say


def untrained_settings(settings: Settings) -> Settings:
    """The user's settings under the preset `untrained`, with a variant that needs no training."""
    variant = PRESETS[UNTRAINED]["model"]["variant"]
    if name := settings.given["model"].get("variant") and settings.model.variant:
        if any(find_variant(member).learns for member in members_of(name, settings.model.members)):
            untrained = [each for each, variant in (METHOD_VARIANTS | VARIANTS).items() if not variant.learns]
            say(f"Not using the variant {name}, which needs training; {', '.join(untrained)} do not.")
        else:
            variant = name
    return settings.vary(run={"preset": UNTRAINED}, model={"variant": variant})


def has_shipped_calibration(settings: Settings) -> bool:
    """Whether these are the very models and weights for which the preset `untrained` has its temperature."""
    preset = Settings.resolve(run={"preset": UNTRAINED})
    return all(getattr(settings, name) == getattr(preset, name) for name in ("model", "lm", "vlm", "spatial"))


def untrained_bundle(settings: Settings) -> tuple[Bundle, set[Name]]:
    """The bundle that these `untrained_settings` describe, and the settings that it has read."""
    tree = parse(settings.model.variant, settings.model.members, settings.cascade.candidates)
    members = [settings.vary(model={"variant": member.name}) for member in tree.members()]
    variants = [find_variant(member.name) for member in tree.members()]
    streams = {stream.name: stream for variant in variants for stream in map(stream_with_view, variant.views)}
    models = [each.model for member in members for each in groups_of(member) if isinstance(each, PublishedModelConfig)]
    models += (getattr(settings.of_stream(name), "hugging_face_name", None) or "" for name in streams)
    if published := [name for name in dict.fromkeys(models) if not Path(name).is_dir()]:
        say(f"Using {' and '.join(published)} from huggingface.co, downloaded and prepared on first use.")

    recipes = {name: recipe_from_settings(settings, stream) for name, stream in streams.items()}
    hears = settings.data.transcribe if any(variant.reads_context for variant in variants) else None
    bundle = Bundle(
        label=tree.name,
        members=[
            StoredMember(empty_blueprint(member, recipes), calibrated=has_shipped_calibration(member))
            for member in members
        ],
        tree=tree,
        mode="masking",
        recipes=recipes,
        decode=settings.decode.model_dump(include=DECODE_SETTINGS, exclude_none=True),
        speech=SpeechModel.pinned(hears) if hears else None,
    )
    read = names_of("model", "members") | names_of("cascade") | names_of("decode", *DECODE_SETTINGS)
    read = read.union(*map(settings_read_by, members), *(recipe.settings_read for recipe in recipes.values()))
    return bundle, read | bundle.settings_read
