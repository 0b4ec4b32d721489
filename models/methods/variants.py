"""The methods that can be chosen by name. A user's own is named as `package.module:NAME`."""

import importlib.util
import pkgutil
import re
from typing import Any, NamedTuple

from models.errors import ModelError
from vfib_moves import LaterFields, renamed

Component = str | type
"""A class, or its name as `module.Class` under `models.networks` or `models`, so that tables load without torch."""
_GROUNDED_ZERO_SHOT = "methods.grounded_zero_shot.GroundedZeroShot"
_GROUNDED = "methods.grounded.Grounded"
_RESCORING = "methods.rescoring.Rescoring"


class _ReleasedVariant(NamedTuple):
    description: str
    encoder: Component | None
    """Turns the sentence into u_q."""
    visual: tuple[Component, ...] = ()
    """Each turns one view of the clip into a vector that is added to u_q."""
    head: Component | None = "heads.LinearHead"
    """Scores the answers from that sum. None: the encoder brings its own."""


@renamed(parts="components", streams="views")
class Variant(LaterFields, _ReleasedVariant):
    """A method that can be chosen by name: a network made of these components, unless `method` is given."""

    method: Component | None = None
    """A subclass of `Method`, in place of a network."""
    min_tuned_stages: int = 0

    def tuned_stages(self, asked: int) -> int:
        """How many of the backbones' stages it trains. Only a plain network that reads video can."""
        return max(asked, self.min_tuned_stages) if self.views and not self.method else 0

    @property
    def components(self) -> list[Component]:
        return [component for component in (self.encoder, *self.visual, self.head, self.method) if component]

    @property
    def views(self) -> list[str]:
        """All that it reads of a clip."""
        return sorted({*filter(None, map(view_of, self.components)), *getattr(self.method, "views", ())})

    @property
    def control(self) -> str | None:
        """The variant without video that it must beat, to show that the video helps."""
        if not (self.views or self.reads_pictures):
            return None
        return "lm-zero-shot" if self.is_zero_shot else "lm-text" if self.uses_language_model else "text"

    @property
    def is_zero_shot(self) -> bool:
        """Whether it answers without any training blank."""
        return self.method in (_GROUNDED_ZERO_SHOT, _RESCORING)

    @property
    def uses_image_text_model(self) -> bool:
        """Whether it needs the text tower of the spatial backbone."""
        return self.method in (_GROUNDED_ZERO_SHOT, _GROUNDED, _RESCORING)

    @property
    def uses_vision_language_model(self) -> bool:
        return self.method == _RESCORING

    @property
    def reads_pictures(self) -> bool:
        """Whether it looks at the key frames themselves, and not only at their features."""
        return self.uses_vision_language_model or getattr(self.method, "reads_pictures", False)

    @property
    def uses_language_model(self) -> bool:
        return self.uses_image_text_model or any(
            component.startswith("language.")
            if isinstance(component, str)
            else getattr(component, "uses_language_model", False)
            for component in self.components
        )


VIEW_OF = {
    "attention.SpatialAttention": "grid",
    "attention.TemporalAttention": "shots",
    "pooling.GridMean": "grid",
    "pooling.ShotMean": "shots",
    "pooling.FrameLstm": "frames",
    "pooling.FrameBiLstm": "frames",
    "pooling.ShotLstm": "shots",
    "baselines.VideoFirst": "summary",
    "baselines.VideoFirstAndLast": "summary",
    "baselines.VideoWithEachWord": "summary",
    "concepts.ConceptEncoder": "grid",
    "language.WatchingEncoder": "grid",
    **dict.fromkeys((_GROUNDED_ZERO_SHOT, _GROUNDED, _RESCORING), "frames"),
}
"""The view that a built-in component reads. `extractors.streams` defines the views."""

_TWO_STAGE, _ONE_STAGE, _BILSTM = "sentence.TwoStage", "sentence.OneStage", "baselines.BiLstm"
_SPATIAL, _TEMPORAL = "attention.SpatialAttention", "attention.TemporalAttention"

VARIANTS = {
    "random": Variant("Random guess", None, head="heads.RandomHead"),
    "lstm-left": Variant("LSTM, left fragment", "baselines.LeftLstm"),
    "lstm-right": Variant("LSTM, right fragment", "baselines.RightLstm"),
    "bilstm": Variant("BiLSTM", _BILSTM),
    "text-one-stage": Variant("Sentence encoding without second stage", _ONE_STAGE),
    "text": Variant("Sentence encoding", _TWO_STAGE),
    "video": Variant("BiLSTM over key frames", None, ("pooling.FrameBiLstm",)),
    "moviefib-2d": Variant("MovieFIB, LSTM over key frames", _BILSTM, ("pooling.FrameLstm",)),
    "moviefib-c3d": Variant("MovieFIB, LSTM over shots", _BILSTM, ("pooling.ShotLstm",)),
    "moviefib-2d-tuned": Variant(
        "MovieFIB, LSTM over key frames, fine-tuned", _BILSTM, ("pooling.FrameLstm",), min_tuned_stages=1
    ),
    "moviefib-2d-c3d-tuned": Variant(
        "MovieFIB, LSTMs over key frames and shots, fine-tuned",
        _BILSTM,
        ("pooling.FrameLstm", "pooling.ShotLstm"),
        min_tuned_stages=1,
    ),
    "video-text": Variant("Video + textual encoding", "baselines.VideoFirst"),
    "two-videos-text": Variant("2 videos + textual encoding", "baselines.VideoFirstAndLast"),
    "ask-your-neurons": Variant("Ask Your Neurons", "baselines.VideoWithEachWord"),
    "snuvl": Variant("SNUVL", "concepts.ConceptEncoder"),
    "no-attention": Variant("Without attention", _TWO_STAGE, ("pooling.GridMean", "pooling.ShotMean")),
    "no-spatial": Variant("Without spatial attention", _TWO_STAGE, (_TEMPORAL,)),
    "no-temporal": Variant("Without temporal attention", _TWO_STAGE, (_SPATIAL,)),
    "no-second-stage": Variant("Without second stage", _ONE_STAGE, (_SPATIAL, _TEMPORAL)),
    "no-lr-rl": Variant("Without LR/RL LSTMs", _BILSTM, (_SPATIAL, _TEMPORAL)),
    "full": Variant("Single model", _TWO_STAGE, (_SPATIAL, _TEMPORAL)),
    "lm-zero-shot": Variant("Language model, untrained", "language.ZeroShotEncoder", head=None),
    "lm-text": Variant("Language model with adapters", "language.AdaptedEncoder", head=None),
    "lm": Variant("Language model with adapters and video", "language.WatchingEncoder", (_SPATIAL, _TEMPORAL), None),
}

OTHER_VARIANTS = {
    "grounded-zero-shot": Variant(
        "Language model and image-text model, untrained", None, head=None, method=_GROUNDED_ZERO_SHOT
    ),
    "vlm": Variant("Rescored by a vision-language model, untrained", None, head=None, method=_RESCORING),
    "grounded": Variant(
        "Language model with adapters, and image-text model", "grounding.FrameEncoder", head=None, method=_GROUNDED
    ),
}
"""Those that are more than a network."""

ENSEMBLE = "ensemble"
"""Not a network: the weighted mean of the probabilities of `model.members`."""
FIXED_ENSEMBLES = {"snuvl-ensemble": ("snuvl",) * 3}
"""Ensembles that have their own members."""


def is_ensemble(name: str) -> bool:
    return name == ENSEMBLE or name in FIXED_ENSEMBLES


def members_of(name: str, members: tuple[str, ...]) -> tuple[str, ...]:
    """The variants to train for this one. `members` is the setting."""
    return members if name == ENSEMBLE else FIXED_ENSEMBLES.get(name, (name,))


def describe_variant(name: str) -> str:
    if name in FIXED_ENSEMBLES:
        return f"{find_variant(FIXED_ENSEMBLES[name][0]).description}, ensemble"
    return "Ensemble" if name == ENSEMBLE else find_variant(name).description


def view_of(component: Component) -> str:
    """Empty for a component that reads no video."""
    return VIEW_OF.get(component, "") if isinstance(component, str) else getattr(component, "view", "")


def load_component(component: Component) -> Any:
    if not isinstance(component, str):
        return component
    module, _, class_name = component.rpartition(".")
    is_network = importlib.util.find_spec(f"models.networks.{module.partition('.')[0]}")
    return getattr(
        importlib.import_module(f"models.networks.{module}" if is_network else f"models.{module}"), class_name
    )


def is_user_code(name: str) -> bool:
    """Whether the name has the form `package.module:NAME`."""
    return bool(re.fullmatch(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+", name))


def check_variant_name(name: str, *, ensemble: bool = True) -> str:
    """Imports nothing, so it is safe on a name from a file."""
    built_in = [*VARIANTS, *OTHER_VARIANTS, *([ENSEMBLE, *FIXED_ENSEMBLES] if ensemble else [])]
    if name not in built_in and not is_user_code(name):
        raise ValueError(f"choose one of {', '.join(built_in)}, or your own as package.module:NAME")
    return name


def find_variant(name: str) -> Variant:
    """A row of the tables above, or a user's `Variant` or subclass of `Method`, whose module this imports."""
    if not is_user_code(name):
        return (VARIANTS | OTHER_VARIANTS)[name]
    from models.methods.base import Method

    try:
        named = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ModelError(
            f"the variant {name} cannot be imported ({error}); install its package, or check the name"
        ) from None
    if isinstance(named, type) and issubclass(named, Method):
        if isinstance(named.views, str):
            raise ModelError(f'the views of {name} must be a tuple; write views = ("{named.views}",)')
        return Variant(named.description or name, None, head=None, method=named)
    if not isinstance(named, Variant):
        raise ModelError(f"{name} is neither a subclass of models.Method nor a models.Variant")
    for component in named.components:
        try:
            load_component(component)
        except (ImportError, AttributeError):
            raise ModelError(f"{name} names the component {component!r}, which is not in models/networks") from None
    if blind := [component for component in named.visual if not view_of(component)]:
        raise ModelError(f'{blind[0]} of {name} does not say what it reads; give it an attribute such as view = "grid"')
    return named
