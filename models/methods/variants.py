"""Every method as a composition of parts. To add one, add a row."""

from typing import NamedTuple


class Variant(NamedTuple):
    """Parts are named `module.Class` under `models`, so that listing them loads no torch."""

    description: str
    encoder: str | None
    """Turns the sentence into u_q."""
    visual: tuple[str, ...] = ()
    """Each turns one stream of features into a vector that is added to u_q."""
    head: str | None = "heads.LinearHead"
    """Scores the answers from that sum. None: the encoder brings its own."""

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.encoder, *self.visual, self.head) if part]

    @property
    def streams(self) -> list[str]:
        return sorted({STREAM_OF[part] for part in self.parts if part in STREAM_OF})

    @property
    def uses_language_model(self) -> bool:
        return any(part.startswith("language.") for part in self.parts)


STREAM_OF = {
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
    "language.WatchingEncoder": "grid",
}
"""The features that a part reads, as `extractors.stores.feature_store.StreamView` names them."""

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
    "video-text": Variant("Video + textual encoding", "baselines.VideoFirst"),
    "two-videos-text": Variant("2 videos + textual encoding", "baselines.VideoFirstAndLast"),
    "ask-your-neurons": Variant("Ask Your Neurons", "baselines.VideoWithEachWord"),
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

ENSEMBLE = "ensemble"
"""Not a network: the summed probabilities of `model.members`."""
