"""Where each released module and name is now. To move or rename something, add it here.

A path may lead to a module that has itself moved since. `tests/released/` fails for whatever is missing.
"""


class Move:
    def __init__(self, *modules: str, **names: str) -> None:
        """The modules that hold what the old one no longer does, and `OldName="NewName"` or `"module:NewName"`."""
        self.modules, self.names = modules, names


_OLD_MODELS, _OLD_PIPELINE = "vfib_moves.old_models", "vfib_moves.old_pipeline"
_OLD_WORK, _OLD_ATTRIBUTES = "vfib_moves.old_stage_work", "vfib_moves.old_attributes"

MOVES = {
    "extractors.classes": Move("extractors.backbones.class_names"),
    "extractors.clips": Move("extractors.video.single_clip"),
    "extractors.decoding": Move("extractors.video.decoder"),
    "extractors.decord_reader": Move("extractors.video.decord_reader"),
    "extractors.feature_store": Move(
        "extractors.stores.feature_store",
        "extractors.stores.views",
        "extractors.streams",
        StreamView="ViewReader",
    ),
    "extractors.frame_store": Move("extractors.stores.frame_store"),
    "extractors.hdf5": Move("extractors.stores.hdf5"),
    "extractors.images": Move("extractors.video.images"),
    "extractors.messages": Move("extractors.video.messages"),
    "extractors.nv12": Move("extractors.video.nv12"),
    "extractors.nvdec": Move("extractors.video.nvdec_reader"),
    "extractors.pool": Move("extractors.video.pool"),
    "extractors.probe": Move("extractors.video.probe", "extractors.video.container"),
    "extractors.pyav_reader": Move("extractors.video.pyav_reader"),
    "extractors.repair": Move("extractors.video.repair"),
    "extractors.runner": Move("extractors.backbones.batch_runner", Runner="BatchRunner", Result="BatchFeatures"),
    "extractors.sampling": Move("extractors.video.sampling"),
    "extractors.sizes": Move("extractors.video.disk_estimate"),
    "extractors.worker": Move("extractors.video.worker"),
    "manifests.blanks": Move("manifests.text.blanks"),
    "manifests.files": Move("manifests.formats.discovery", "manifests.video_files.tree"),
    "manifests.lsmdc": Move("manifests.formats.lsmdc"),
    "manifests.plain": Move("manifests.formats.plain", timed_records="timed_rows"),
    "manifests.rows": Move("manifests.formats.rows"),
    "manifests.subtitles": Move("manifests.formats.subtitles"),
    "manifests.tables": Move("manifests.formats.tables", Record="TableRow"),
    "manifests.times": Move("manifests.formats.times"),
    "manifests.videos": Move(
        "manifests.video_files.finder", "manifests.video_files.listing", "manifests.video_files.names"
    ),
    "manifests.words": Move("manifests.text.words"),
    "models.attention": Move("models.networks.attention"),
    "models.baselines": Move("models.networks.baselines"),
    "models.batches": Move("models.learning.batches"),
    "models.devices": Move("models.learning.devices", threads_for=f"{_OLD_MODELS}:threads_for"),
    "models.evaluation": Move("models.metrics.evaluation", _OLD_MODELS),
    "models.features": Move("models.learning.feature_bank"),
    "models.heads": Move("models.networks.heads"),
    "models.hub": Move("models.pretrained.hub"),
    "models.language": Move("models.networks.language"),
    "models.network": Move("models.networks.network", Output="Scores"),
    "models.parts": Move("models.networks.components", Stream="Steps", Video="Views"),
    "models.pooling": Move("models.networks.pooling"),
    "models.prompts": Move("models.pretrained.prompts"),
    "models.scoring": Move(
        "models.learning.scoring",
        "models.examples",
        "models.metrics.calibration",
        _OLD_MODELS,
    ),
    "models.sentence": Move("models.networks.sentence"),
    "models.step": Move("models.learning.step", "models.learning.gradients"),
    "models.storage": Move("models.learning.tensor_files", _OLD_MODELS),
    "models.training": Move("models.learning.training"),
    "models.variants": Move("models.methods.variants", STREAM_OF="VIEW_OF"),
    "models.vocabulary": Move("models.networks.vocabulary"),
    "pipeline.cache": Move("pipeline.caching.outputs", "pipeline.caching.locks"),
    "pipeline.cleaning": Move("pipeline.runs.cleaning"),
    "pipeline.code_digest": Move("pipeline.caching.code_key", _OLD_PIPELINE),
    "pipeline.command_line": Move("pipeline.luigi_command"),
    "pipeline.context": Move("pipeline.work.context"),
    "pipeline.execution": Move("pipeline.runs.building"),
    "pipeline.features": Move(
        "pipeline.inference.feature_set",
        "pipeline.inference.feature_export",
        Features="FeatureSet",
    ),
    "pipeline.files": Move("pipeline.caching.atomic_files"),
    "pipeline.flags": Move("pipeline.config.flags"),
    "pipeline.inputs": Move("pipeline.work.inputs", "pipeline.caching.known_videos"),
    "pipeline.learning": Move(
        "pipeline.stages.learning",
        "pipeline.stages.scoring",
        _OLD_MODELS,
        train_network="train_method",
        evaluate_networks="evaluate_methods",
    ),
    "pipeline.machine": Move("pipeline.hardware.machine"),
    "pipeline.paper": Move("pipeline.report.paper"),
    "pipeline.planning": Move("pipeline.runs.planning"),
    "pipeline.predictor": Move("pipeline.inference.predictor"),
    "pipeline.presets": Move("pipeline.config.presets"),
    "pipeline.registry": Move("pipeline.runs.cache_usage", _OLD_PIPELINE),
    "pipeline.report.material": Move("pipeline.report.contents", "pipeline.stages.write_report", Material="Contents"),
    "pipeline.results": Move("pipeline.runs.results", "pipeline.runs.summary", "pipeline.runs.recorded"),
    "pipeline.run": Move("pipeline.runs.run", "pipeline.runs.stage_graph"),
    "pipeline.settings": Move("pipeline.config.settings", _OLD_PIPELINE),
    "pipeline.shards": Move("pipeline.work.shards"),
    "pipeline.slurm": Move("pipeline.launch.slurm", _OLD_PIPELINE),
    "pipeline.stages.blanks": Move("pipeline.stages.build_blanks", Blanks="BlanksStage"),
    "pipeline.stages.decode": Move("pipeline.stages.decode_clips", Decode="DecodeStage", VideoStage="ShardedStage"),
    "pipeline.stages.evaluate": Move("pipeline.stages.evaluate_model", Evaluate="EvaluateStage"),
    "pipeline.stages.extract": Move("pipeline.stages.extract_features", _OLD_PIPELINE, Extract="ExtractStage"),
    "pipeline.stages.manifest": Move(
        "pipeline.stages.build_manifest",
        Demo="DemoStage",
        Sentences="SentencesStage",
        Clips="ClipsStage",
    ),
    "pipeline.stages.report": Move("pipeline.stages.write_report", Report="ReportStage"),
    "pipeline.stages.train": Move("pipeline.stages.train_model", Train="TrainStage"),
    "pipeline.submissions": Move("pipeline.runs.submissions"),
    "pipeline.stages.learning": Move("pipeline.work.learning", _OLD_WORK),
    "pipeline.stages.scoring": Move("pipeline.work.scoring", _OLD_WORK),
    "pipeline.stages.prediction_table": Move("pipeline.work.prediction_table"),
    "pipeline.stages.stored_rows": Move("pipeline.work.stored_rows"),
    "pipeline.stages.shard_writers": Move("pipeline.work.shard_writers"),
    "pipeline.stages.shards": Move("pipeline.work.shards"),
    "pipeline.stages.nvdec_tally": Move("pipeline.work.nvdec_tally"),
    "pipeline.stages.inputs": Move("pipeline.work.inputs"),
    "pipeline.stages.backbone_key": Move("pipeline.work.backbone_key"),
    "pipeline.stages.context": Move("pipeline.work.context"),
    "pipeline.stages.given_model": Move("pipeline.work.given_model"),
    "pipeline.stages.watching": Move("pipeline.work.epoch_log", watching="epoch_log"),
    "pipeline.launch.machine": Move("pipeline.hardware.machine"),
    "pipeline.launch.gpu_check": Move("pipeline.hardware.gpu_check"),
    "pipeline.launch.submissions": Move("pipeline.runs.submissions"),
    "pipeline.launch.luigi_internals": Move("pipeline.luigi_internals"),
    "pipeline.launch.luigi_command": Move("pipeline.luigi_command"),
    "models.config": Move("models.method_settings"),
    "models.learning.devices": Move(
        autocast=f"{_OLD_MODELS}:autocast", scores_in_bfloat16=f"{_OLD_MODELS}:scores_in_bfloat16"
    ),
    "models.learning.gradients": Move("models.networks.trainable"),
    "models.learning.tensor_files": Move("models.file_format"),
    "models.learning.training": Move(train=f"{_OLD_MODELS}:train", slow_share="visual_rate_factor"),
    "models.methods.base": Move("models.learning.devices", answer_together=f"{_OLD_MODELS}:answer_together"),
    "models.methods.fitting": Move(fit_and_save=f"{_OLD_MODELS}:fit_and_save"),
    "models.methods.variants": Move(
        "models.variant", "models.methods.combination", OTHER_VARIANTS="METHOD_VARIANTS", is_ensemble="is_combination"
    ),
    "models.metrics.ensemble": Move(
        EnsembleFit=f"{_OLD_MODELS}:EnsembleFit", fit_ensemble=f"{_OLD_MODELS}:fit_ensemble"
    ),
    "models.metrics.evaluation": Move(
        "models.conditions",
        ensemble_temperature=f"{_OLD_MODELS}:ensemble_temperature",
        evaluate=f"{_OLD_MODELS}:evaluate",
    ),
    "models.networks.language": Move(WatchingEncoder="VideoEncoder"),
    "models.pretrained.captioner": Move("models.pretrained.viewing"),
    "models.pretrained.hub": Move("vfib_hub.files"),
    "pipeline.config.settings": Move("pipeline.config.sections"),
    "pipeline.report.attention": Move(attention_picture="vfib_moves.old_report:attention_picture"),
    "pipeline.report.paired": Move("pipeline.work.paired"),
    "pipeline.runs.results_link": Move(turn_to="point_link_at_start"),
    "pipeline.runs.summary": Move(what_ran=f"{_OLD_PIPELINE}:what_ran"),
    "pipeline.stages.decode_clips": Move("pipeline.work.video_inputs"),
    "models.released": Move(_OLD_MODELS),
    "pipeline.released": Move(_OLD_PIPELINE),
    "vfib_moves": Move("vfib_moves.table", "vfib_moves.patches", "vfib_moves.old_helpers"),
}
"""By the old module, which may be gone or may have lost only some of its names."""


def _old_attributes(*names: str) -> dict[str, str]:
    return {name: f"{_OLD_ATTRIBUTES}:{name}" for name in names}


_KIND, _STEPS, _CONTENTS = {"shots": "kind"}, {"stream": "steps"}, {"material": "contents"}

RENAMED: dict[str, dict[str, dict[str, str]]] = {
    "extractors.backbones.class_names": {"top_classes": _KIND},
    "extractors.errors": {"VideoError": {"passing": "temporary"}},
    "extractors.extraction": {"extract_shard": _KIND, "estimate_features": _KIND},
    "extractors.stores.frame_store": {"FrameStore.entries": {"is_shot": "kind"}},
    "extractors.stores.views": {"ViewReader": {"stream": "view"}},
    "extractors.video.messages": {"Failure": {"passing": "temporary"}},
    "extractors.video.sampling": {"Slot": {"is_shot": "kind"}},
    "manifests.formats.rows": {"Row": {"span": "char_range"}},
    "manifests.manifest": {"Sentence": {"span": "char_range"}},
    "manifests.text.blanks": {"BlankSentence": {"spans": "char_ranges"}},
    "models.learning.tensor_files": {"write_tensors": {"facts": "metadata"}},
    "models.learning.step": {"TrainingStep": {"slow_share": "visual_rate_factor"}},
    "models.methods.base": {"Method": {"can_go_on": "can_start_from_model"}},
    "models.methods.rankings": {"fold": {"string": "word"}},
    "models.pretrained.captioner": {"Captioner": {"watch": "read_clip"}},
    "models.pretrained.viewing": {"Viewing": {"trees_work": f"{_OLD_MODELS}:trees_work"}},
    "models.networks.attention": {"SpatialAttention.forward": _STEPS},
    "models.networks.network": {"Standardise.forward": _STEPS},
    "models.networks.pooling": {"GridMean.forward": _STEPS, "FrameLstm.forward": _STEPS},
    "models.variant": {
        "Variant": {"parts": "components", "streams": "views"}
        | _old_attributes("is_zero_shot", "uses_vision_language_model")
    },
    "pipeline.inference.predictor": {"Predictor": {"networks": "methods", "facts": "metadata"}},
    "pipeline.launch.slurm": {"Job": {"identity": "stage_id"}},
    "pipeline.report.examples": dict.fromkeys(
        ("attention_examples", "word_effects", "multiple_blank_examples"), _CONTENTS
    ),
    "pipeline.report.page": {"caveat": _CONTENTS, "write_report": _CONTENTS},
    "pipeline.stages.base": {"Stage": {"identity": "id"}},
    "pipeline.stages.build_manifest": {"TableStage": {"facts": "notes"}},
    "pipeline.stages.decode_clips": {"DecodeStage": _old_attributes("consumers")},
    "pipeline.stages.train_model": {"TrainStage": _old_attributes("lm", "vlm")},
    "pipeline.work.given_model": {"GivenModel": {"goes_on": "is_start"}},
    "pipeline.work.nvdec_tally": {"NvdecTally": {"watch": "count_while_passing_on"}},
}
"""By today's module and function or class: old keywords and attributes, each with its new name or its adapter."""

NAMED_TUPLES = {
    "extractors.video.decoder": "Decoder",
    "manifests.formats.rows": "Row",
    "manifests.manifest": "Sentence",
    "manifests.text.blanks": "BlankSentence",
    "models.questions": "Question",
    "models.variant": "Variant",
    "pipeline.inference.predictor": "Query",
    "pipeline.report.tables": "Line",
    "pipeline.runs.comparing": "Side",
    "pipeline.runs.planning": "Step",
}
"""Dataclasses that were released as named tuples. A field that is added to one must be keyword-only."""

OLD_ENTRIES = {"models.variant": {"VIEW_OF": {"language.WatchingEncoder": "grid"}}}
"""By module and dictionary, the entries for names that users may still write as strings."""
