"""A trained model that answers questions about new clips."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extractors import DecodeConfig, SpatialConfig, TemporalConfig, VideoError
from extractors.backbones import Backbone, load_backbone
from extractors.backbones.batch_runner import Runner
from extractors.extraction import extract_shard
from extractors.stores.frame_store import write_frames
from extractors.video.messages import Video
from extractors.video.pool import DecoderPool
from extractors.video.sampling import Span
from manifests.text.words import BLANK, clean_sentence
from models import VARIANTS
from models.learning.devices import threads_for
from models.learning.scoring import predict_together
from models.methods.model_file import load_networks, save_networks
from models.metrics.evaluation import TOP, top_answers
from models.networks.network import Network
from models.questions import ask
from pipeline.caching.atomic_files import file_digest, read_json
from pipeline.errors import PipelineError
from pipeline.inference.feature_set import whole_folder
from pipeline.launch import machine
from pipeline.runs.results import recorded_runs
from pipeline.stages.extract_features import section_of
from pipeline.stages.learning import open_bank
from pipeline.stages.train_model import MODEL_FILE

_QUERIES_AT_ONCE = 256


class Query(NamedTuple):
    video: str | Path
    sentence: str
    """With three or more underscores for each blank."""
    start: float | None = None
    end: float | None = None


class Answer(NamedTuple):
    """For one blank."""

    words: list[str]
    """The best first."""
    probabilities: list[float]
    attention: dict[str, np.ndarray]
    """Weights over `grid` and `shots`, where the model has that attention."""

    @property
    def word(self) -> str:
        return self.words[0]


class Predictor:
    def __init__(self, networks: list[Network], facts: dict[str, Any], device: str = "auto") -> None:
        """`facts` has `mode`, `temperature`, `extractors` and `weights_files`, as an exported file does."""
        gpus = machine.gpus(device)
        self._device = f"cuda:{gpus[0]}" if gpus else "cpu"
        self._networks, self._facts = [network.to(self._device) for network in networks], facts
        self._streams = {stream for network in networks for stream in VARIANTS[network.blueprint.model.variant].streams}
        self.weights_files: dict[str, str] = dict(facts["weights_files"])
        """Where the `spatial` and `temporal` backbones' files are, if the model was trained with local ones."""

    @classmethod
    def load(cls, path: str | Path, *, device: str = "auto", language_model: str | None = None) -> "Predictor":
        """From an exported file, or the latest model of a work folder. `language_model` is that model's folder here."""
        path = Path(path).absolute()
        if path.is_dir():
            return cls._from_workdir(path, device, language_model)
        networks, facts = load_networks(path, language_model)
        if "extractors" not in facts:
            raise PipelineError(f"{path} does not say how to read videos; write it with `vfib export model`")
        return cls(networks, facts, device)

    @classmethod
    def _from_workdir(cls, workdir: Path, device: str, language_model: str | None) -> "Predictor":
        run = next((run for run in recorded_runs(workdir) if run["model"]), None)
        if run is None:
            raise PipelineError(f"{workdir} has no trained model; run RunAll there first, or pass --model FILE")
        model, cachedir = run["model"], workdir / run["cachedir"]
        paths = [whole_folder(cachedir, name) / MODEL_FILE for name in model["members"]]
        networks = [network for path in paths for network in load_networks(path, language_model)[0]]
        metrics = read_json(whole_folder(cachedir, model["evaluation"]) / "metrics.json") if len(paths) > 1 else {}
        extractors = {section: made["settings"] for section, made in run["features"].items()}
        files = {
            name: run["settings"][name]["weights"]
            for name, made in extractors.items()
            if made["weights"].startswith("file ")
        }
        facts = {"mode": model["mode"], "temperature": metrics.get("temperature", 1.0)}
        return cls(networks, facts | {"extractors": extractors, "weights_files": files}, device)

    def save(self, path: str | Path) -> None:
        """One safetensors file that needs no work folder."""
        save_networks(Path(path), self._networks, **self._facts)

    @property
    def random_weights(self) -> bool:
        return any(self._facts["extractors"][section]["weights"] == "random" for section in self._sections)

    def fill(
        self,
        video: str | Path,
        sentence: str,
        start: float | None = None,
        end: float | None = None,
        *,
        top: int = TOP,
        figure: str | Path | None = None,
    ) -> list[Answer]:
        """An answer for each blank. `figure` names an image file for the attention picture."""
        with tempfile.TemporaryDirectory(prefix="vfib-predict-") as scratch:
            (answers,) = self._fill([Query(video, sentence, start, end)], top, Path(scratch))
            if isinstance(answers, VideoError):
                raise answers
            if figure:
                _draw(Path(scratch, "frames.h5"), answers, Path(figure))
        return answers

    def fill_many(self, queries: Sequence[Query], *, top: int = TOP) -> Iterator[list[Answer] | VideoError]:
        """For each query its answers, or why its video cannot be read."""
        for query in queries:
            _pieces(query.sentence)
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            with tempfile.TemporaryDirectory(prefix="vfib-predict-") as scratch:
                yield from self._fill(queries[first : first + _QUERIES_AT_ONCE], top, Path(scratch))

    def _fill(self, queries: Sequence[Query], top: int, scratch: Path) -> list[list[Answer] | VideoError]:
        pieces = [_pieces(query.sentence) for query in queries]
        places = [(Path(query.video), query.start, query.end) for query in queries]
        clips = {place: str(number) for number, place in enumerate(dict.fromkeys(places))}
        files, reasons = self._extract(clips, scratch)
        results: list[list[Answer] | VideoError] = [
            VideoError(f"{place[0]}: {reasons[clips[place]]}") if clips[place] in reasons else [] for place in places
        ]
        readable = [at for at, result in enumerate(results) if isinstance(result, list)]
        questions = [
            question for at in readable for question in ask(pieces[at], clips[places[at]], at, self._facts["mode"])
        ]
        if not questions:
            return results
        bank = open_bank(files, [question.clip_id for question in questions], self._device)
        with threads_for(self._networks, machine.available_cores()):
            scores_BV, attention = predict_together(self._networks, questions, bank)
        probabilities_BK, best_BK = top_answers(scores_BV, self._facts["temperature"], top)
        for row, question in enumerate(questions):
            words = [self._networks[0].blueprint.answers[at] for at in best_BK[row].tolist()]
            answers = results[question.sentence]
            assert isinstance(answers, list)
            looked_at = {name: weights[row].numpy() for name, weights in attention.items()}
            answers.append(Answer(words, probabilities_BK[row].tolist(), looked_at))
        return results

    def _extract(
        self, clips: dict[tuple[Path, float | None, float | None], str], scratch: Path
    ) -> tuple[dict[str, list[Path]], dict[str, str]]:
        """Through the same stores as in training, JPEG round trip included. Returns them, and why clips failed."""
        if not self._streams:
            return {}, {}
        spans = defaultdict(list)
        for (path, start, end), clip_id in clips.items():
            spans[path].append(Span(clip_id, start, end))
        made = {key: value for settings in self._facts["extractors"].values() for key, value in settings.items()}
        config = DecodeConfig(**{key: made[key] for key in ("fps", "frames") if key in made})
        cores, frames = machine.available_cores(), scratch / "frames.h5"
        with DecoderPool(config, [None] * min(cores, len(spans))) as pool:
            failures = write_frames(frames, pool.decode([Video(*item) for item in spans.items()]))
        if len(failures) < len(clips):
            for section, backbone in self._backbones.items():
                with Runner(backbone, self._device, cores) as runner:
                    extract_shard(runner, frames, scratch / section, shots=section == "temporal")
        files = {stream: [scratch / section_of(stream)] for stream in self._streams}
        return files, {failure.clip_id: failure.reason for failure in failures}

    @property
    def _sections(self) -> list[str]:
        return sorted(set(map(section_of, self._streams)))

    @cached_property
    def _backbones(self) -> dict[str, Backbone]:
        backbones = {}
        for section in self._sections:
            settings = dict(self._facts["extractors"][section])
            if settings["weights"].startswith("file "):
                path = Path(self.weights_files[section])
                if not path.is_file() or f"file {file_digest(path)}" != settings["weights"]:
                    raise PipelineError(
                        f"{path} is missing, or is not the {section} weights file that this model was trained with; "
                        f"pass --{section}-weights FILE"
                    )
                settings["weights"] = str(path)
            kind = TemporalConfig if section == "temporal" else SpatialConfig
            backbones[section] = load_backbone(
                kind(**{key: settings[key] for key in settings.keys() & kind.model_fields})
            )
        return backbones


def _pieces(sentence: str) -> tuple[str, ...]:
    pieces = tuple(BLANK.split(clean_sentence(sentence, "the question")))
    if len(pieces) < 2:
        raise PipelineError(f"{sentence!r} has no blank; write _____ in place of each missing word")
    return pieces


def _draw(frames: Path, answers: list[Answer], path: Path) -> None:
    from pipeline.report.attention import attention_picture, save_sheet

    if not answers[0].attention:
        raise PipelineError("this model has no attention to draw; leave out --figure, or train the variant full")
    captions = [
        f"blank {number}: {answer.word} ({answer.probabilities[0]:.0%})" for number, answer in enumerate(answers, 1)
    ]
    save_sheet([attention_picture(frames, "0", answer.attention) for answer in answers], captions, path)
