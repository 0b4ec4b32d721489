"""Write the latest model, or the features, in a form that needs no work folder."""

import argparse
from pathlib import Path

from pipeline.cli.common import FOLDERS
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.progress import say
from pipeline.runs.recorded import model_of, recorded_models

USAGE = "(model FILE | features FILE.h5 | features FOLDER) [--run NAME_OR_ID] [--overwrite] [--run-workdir DIR]"
SETTINGS = FOLDERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=("model", "features"))
    parser.add_argument("target", type=Path, nargs="?", metavar="FILE", help="unset: model.safetensors or features.h5")
    parser.add_argument("--format", choices=("hdf5", "npy"), help="of features; unset: hdf5 for a name in .h5 or .hdf5")
    parser.add_argument("--run", metavar="NAME_OR_ID", help="unset: the latest that has what is asked for")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is already there")


def run(options: argparse.Namespace, settings: Settings) -> None:
    from pipeline.inference import feature_export, feature_set

    default = (
        "model.safetensors" if options.what == "model" else "features" if options.format == "npy" else "features.h5"
    )
    target, workdir = options.target or Path(default), settings.run.workdir
    if target.exists() and not options.overwrite and (target.is_file() or any(target.iterdir())):
        raise PipelineError(f"{target} exists; choose another name, or pass --overwrite")
    if options.what == "model":
        target.parent.mkdir(parents=True, exist_ok=True)
        model = model_of(recorded_models(workdir, options.run)[0], workdir, settings.run.cachedir)
        say(f"The model is {model.label}.")
        model.export(target)
        if any(made["weights"] == "random" for made in model.metadata["extractors"].values()):
            say("This model was trained on backbones with random weights.")
        print(f"Wrote {target}")
        return
    opened = feature_set.open_features(workdir, run=options.run, cachedir=settings.run.cachedir)
    kind = options.format or ("hdf5" if target.suffix.lower() in (".h5", ".hdf5") else "npy")
    (feature_export.export_hdf5 if kind == "hdf5" else feature_export.export_npy)(opened, target)
    print(f"Wrote the features of {len(opened):,} clips to {target}")
