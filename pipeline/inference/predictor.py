"""A model that answers questions about new clips."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from extractors import VideoError
from extractors.stores.feature_store import FeatureStore
from extractors.streams import TEMPORAL
from manifests import DataError
from manifests.text.words import BLANK, NO_BLANK, clean_context, clean_sentence, has_question_mark
from models.errors import ModelError, QuestionError
from models.learning.devices import torch_threads
from models.methods.asking import ask
from models.methods.base import Method
from models.methods.rankings import TOP
from models.methods.variants import require_scoring_any_text
from models.pretrained.languages import doubt_about_language
from models.questions import questions_of_sentence
from pipeline.bundles.blueprints import published_models
from pipeline.bundles.bundle import Bundle
from pipeline.bundles.untrained import untrained_bundle, untrained_settings
from pipeline.caching.code_key import CodeKey, imported_module_of
from pipeline.config.settings import Name, Settings, names_of
from pipeline.errors import PipelineError
from pipeline.features.speech import with_speech
from pipeline.hardware import machine
from pipeline.inference.queries import Answer, Query
from pipeline.inference.recent_clips import NewClip, RecentClips, StoredClips
from pipeline.progress import say
from pipeline.runs.recorded_models import Wanted, latest_model
from vfib_common.guard import Guard, guarding
from vfib_common.text import fold

_QUERIES_AT_ONCE = 256
_VIDEOS_AT_ONCE = 8
_VIDEOS_AT_ONCE_ON_A_GPU = 64


class _NoBlankError(PipelineError):
    pass


_FAULTS_OF_A_QUERY = (DataError, QuestionError, _NoBlankError)


class Predictor:
    """Make one with `load` or `zero_shot`."""

    def __init__(self, bundle: Bundle, settings: Settings, settings_read: Collection[Name] = ()) -> None:
        self.bundle, self.model = bundle, bundle.load()
        self.device, self.guard = machine.first_device(settings.run.device), Guard(enabled=settings.run.fast_paths)
        """The guard has the verdicts on the method's fast paths. `guard.enabled = False` turns them all off."""
        self.settings_read = {
            *settings_read,
            *names_of("run", "device", "fast_paths", "cores"),
            ("decode", "folder_fps"),
        }
        self._cores = settings.run.cores or machine.available_cores()
        self._recent = RecentClips(bundle, self.device, self._cores, settings.decode.folder_fps)

    @classmethod
    def load(
        cls,
        path: str | Path,
        settings: Settings | None = None,
        *,
        device: str | None = None,
        trusted: Collection[str] = (),
        run: str | None = None,
        wanted: Wanted | None = None,
    ) -> "Predictor":
        """From an exported file, or from a work folder: its last evaluated model, or that of the named `run`.

        `settings` may say where the cache, a pretrained model or a backbone's file is now, and name ready features.
        `wanted` chooses among a work folder's models, such as `{("model", "variant"): "text"}`.
        A `package.module:NAME` that an exported file names is imported only if it is `trusted` or in the settings.
        """
        path, settings = Path(path).absolute(), _on_device(settings, device)
        trusted = [*([trusted] if isinstance(trusted, str) else trusted), *settings.trusted_names()]
        if path.is_dir():
            recorded = latest_model(path, run, wanted)
            bundle, trusted = recorded.bundle(settings.run.cachedir), [*trusted, *recorded.trusted]
        elif run:
            raise PipelineError(f"{path} is not a work folder, so it has no run {run}; choose either a model or a run")
        else:
            bundle = Bundle.read(path)
        bundle.check_trust(trusted)
        read, bundle = bundle.settings_read, bundle.with_models_at(settings).with_features_at(settings)
        for recipe in bundle.recipes.values():
            recipe.check_files(trusted)
        _warn_of_edited_code(bundle)
        label = bundle.label if path.is_dir() else f"{bundle.tree.name} from {path.name}"
        return cls(replace(bundle, label=label), settings, read)

    @classmethod
    def zero_shot(cls, settings: Settings | None = None, *, device: str | None = None) -> "Predictor":
        """A method that needs no training, with no work folder and no data. Its models are downloaded on first use.

        `settings` may choose the variant, or name another `spatial.backbone`, `lm.model` and so on.
        """
        settings = untrained_settings(_on_device(settings, device))
        bundle, read = untrained_bundle(settings)
        return cls(bundle, settings, read)

    @property
    def label(self) -> str:
        """What to call the model: its variant, and where it comes from."""
        return self.bundle.label

    @property
    def reads_video(self) -> bool:
        return bool(self.bundle.recipes) or any(
            each.reads_pictures or each.reads_sound for each in self.bundle.variants
        )

    @property
    def calibrated(self) -> bool:
        """Whether the probabilities were fitted to a validation split. Otherwise they only give the order."""
        return self.bundle.calibrated

    def fill(
        self,
        video: str | Path,
        sentence: str,
        start: float | None = None,
        end: float | None = None,
        *,
        top: int = TOP,
        figure: str | Path | None = None,
        choices: Sequence[str] = (),
        context: str = "",
    ) -> list[Answer]:
        """An answer for each blank, or one for a question.

        `figure` names a file for the attention picture. `choices` limits the answers.
        """
        (answers,), stored = self._fill([Query(video, sentence, start, end, context=context)], top, choices)
        if isinstance(answers, VideoError):
            del stored  # or the traceback would keep its folder
            raise answers
        if figure:
            self._draw(stored, stored.ids[NewClip(Path(video), start, end)], answers, Path(figure))
        return answers

    def fill_many(
        self, queries: Sequence[Query], *, top: int = TOP, choices: Sequence[str] = ()
    ) -> Iterator[list[Answer] | VideoError]:
        """For each query its answers, or why its video cannot be read."""
        for query in queries:
            _pieces(query, choices)
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            yield from self._fill(queries[first : first + _QUERIES_AT_ONCE], top, choices)[0]

    def fill_each(
        self, queries: Sequence[Query], *, top: int = TOP, choices: Sequence[str] = ()
    ) -> Iterator[list[Answer] | Exception]:
        """As `fill_many`, but a few at a time, and a fault of any kind costs only the query that has it."""
        for batch in _by_few_videos(queries, _VIDEOS_AT_ONCE_ON_A_GPU if "cuda" in self.device else _VIDEOS_AT_ONCE):
            try:
                yield from self._fill(batch, top, choices)[0]
            except _FAULTS_OF_A_QUERY:
                yield from (self._fill_alone(query, top, choices) for query in batch)

    def _fill_alone(self, query: Query, top: int, choices: Sequence[str]) -> list[Answer] | Exception:
        try:
            return self._fill([query], top, choices)[0][0]
        except _FAULTS_OF_A_QUERY as error:
            return error

    def _fill(
        self, queries: Sequence[Query], top: int, choices: Sequence[str]
    ) -> tuple[list[list[Answer] | VideoError], StoredClips]:
        pieces = [_pieces(query, choices) for query in queries]
        if not all(BLANK.search(query.sentence) for query in queries):
            require_scoring_any_text(self.bundle.variant_names)
        has_phrases = any(" " in answer for method in self.model.methods for answer in method.blueprint.answers)
        contexts = [clean_context(query.context, "the question") for query in queries]
        if any(contexts) and not any(variant.reads_context for variant in self.bundle.variants):
            say("Not using the context, which only the variants with a language model read.")
        if isinstance(choices, str) or not all(choice.strip() for choice in choices):
            raise PipelineError(f"the choices {choices!r} are not a list of words or phrases; give them as a,b,c")
        if any(query.choices and len(own) > 2 for query, own in zip(queries, pieces, strict=True)):
            raise DataError("a question's own choices need a sentence with exactly one blank")
        self._check_known(choices)
        self._check_language("".join(own) for own in pieces)
        asked = [NewClip(Path(query.video), query.start, query.end) for query in queries]
        with guarding(self.guard):
            stored = self._recent.store(asked)
        ids, reasons = stored.ids, stored.reasons
        results: list[list[Answer] | VideoError] = [
            VideoError(f"{clip.video}: {reasons[ids[clip]]}") if ids[clip] in reasons else [] for clip in asked
        ]
        readable = [at for at, result in enumerate(results) if isinstance(result, list)]
        questions = [
            question
            for at in readable
            for question in questions_of_sentence(
                pieces[at],
                ids[asked[at]],
                at,
                self.bundle.mode,
                with_speech(contexts[at], stored.speech.get(ids[asked[at]], "")),
                choices or queries[at].choices,
                is_question=not BLANK.search(queries[at].sentence),
                may_be_a_phrase=has_phrases,
            )
        ]
        if not questions:
            return results, stored
        bank = stored.media_for(self.bundle).open([question.clip_id for question in questions], self.device)
        self.bundle.check_widths(bank.widths)
        with torch_threads(self.model.threads(self._cores)), guarding(self.guard):
            rankings = ask(self.model, questions, bank)
        for row, (question, best) in enumerate(zip(questions, rankings.top(top), strict=True)):
            answers = results[question.sentence]
            assert isinstance(answers, list)
            attention = {view: weights[row].numpy() for view, weights in rankings.attention.items()}
            if problem := rankings.notes.get("problem", [""] * len(questions))[row]:
                say(f"The reply {rankings.notes['reply'][row][:200]!r} is {problem}.")
            answers.append(Answer(list(best), list(best.values()), attention))
        return results, stored

    def _check_known(self, choices: Sequence[str]) -> None:
        """A method that can only pick among its training answers would rank any other choice last without a word."""
        for method in (method for method in self.model.methods if type(method).rescore is Method.rescore):
            known = method.blueprint.answers
            if unknown := [choice for choice in choices if known and fold(choice) not in known]:
                raise ModelError(
                    f"{unknown[0]!r} is not among this model's answers; drop it from the choices, or use --zero-shot"
                )

    def _check_language(self, sentences: Iterable[str]) -> None:
        """A trained model may have learnt the language from its captions."""
        untrained = (method for method in self.model.methods if not method.learns)
        models = [each for method in untrained for each in published_models(method.blueprint)]
        for sentence in dict.fromkeys(sentences) if models else ():
            if doubt := doubt_about_language(sentence, models):
                say(f"warning: {doubt}.")

    def forget_clips(self) -> None:
        """Delete the frames and features that are kept of the latest clips."""
        self._recent.clear()

    def draw(self, video: Path, answers: list[Answer], path: Path, start: float | None, end: float | None) -> None:
        """Save the attention picture of answers that `fill` has given for this clip."""
        with guarding(self.guard):
            stored = self._recent.store([clip := NewClip(video, start, end)])
        self._draw(stored, stored.ids[clip], answers, path)

    def _draw(self, stored: StoredClips, clip_id: str, answers: list[Answer], path: Path) -> None:
        from pipeline.report.attention import DRAWN_VIEWS, ClipFiles, draw_attention, save_sheet

        if not (drawable := DRAWN_VIEWS & answers[0].attention.keys()):
            raise PipelineError("this model has no attention to draw; leave out --figure, or train the variant full")
        streams, recipes = self.bundle.views, self.bundle.recipes
        if not (views := {view for view in drawable if not recipes[streams[view].name].ready_features}):
            raise PipelineError("ready features have no pictures to draw on; leave out --figure")
        features = {view: FeatureStore([stored.features_file(streams[view].name)]) for view in views}
        of_shots = recipes[TEMPORAL.name].sampling if TEMPORAL.name in recipes else None
        key_frames, shots = (next(iter(stored.decoded_files(each)), None) for each in (None, of_shots))
        files = ClipFiles(key_frames, shots, features)
        pictures = [draw_attention(files, clip_id, {view: each.attention[view] for view in views}) for each in answers]
        captions = [
            f"blank {number}: {answer.word} ({answer.probabilities[0]:.0%})" for number, answer in enumerate(answers, 1)
        ]
        save_sheet(pictures, captions, path)


def _warn_of_edited_code(bundle: Bundle) -> None:
    backbones = ((recipe.backbone, recipe.code) for recipe in bundle.recipes.values())
    of_backbones = [(config.backbone, code) for config, code in backbones if config and config.is_user_code]
    for name, in_training in (*bundle.user_code.items(), *of_backbones):
        if CodeKey(user=[imported_module_of(name)]).digest != in_training:
            say(f"warning: the code of {name} has changed since this model was trained, so its answers may have too.")


def _on_device(settings: Settings | None, device: str | None) -> Settings:
    settings = settings or Settings.resolve()
    return settings.vary(run={"device": device}) if device else settings


def _pieces(query: Query, choices: Sequence[str]) -> tuple[str, ...]:
    """A question is followed by its blank."""
    pieces = tuple(BLANK.split(text := clean_sentence(query.sentence, "the question")))
    if len(pieces) > 1:
        return pieces
    if not (text and (query.is_question or query.choices or choices or has_question_mark(text))):
        raise _NoBlankError(f"{query.sentence!r} {NO_BLANK}")
    return f"{text} ", ""


def _by_few_videos(queries: Sequence[Query], most: int) -> Iterator[list[Query]]:
    """Neighbours with the same video stay together, so that a film is not read again for each of its rows."""
    batch: list[Query] = []
    for query in queries:
        videos = {each.video for each in batch}
        if len(batch) >= _QUERIES_AT_ONCE or (query.video not in videos and len(videos) >= most):
            yield batch
            batch = []
        batch.append(query)
    yield from [batch] if batch else []
