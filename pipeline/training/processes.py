"""Train in several processes, on one machine or on the nodes of a Slurm job. torchrun starts each as this module."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from models.methods.variants import is_user_code
from pipeline.caching.atomic_files import read_json, write_json
from pipeline.caching.code_key import module_of
from pipeline.config.settings import Settings
from pipeline.context import Context
from pipeline.errors import EXPECTED_ERRORS, PipelineError, describe
from pipeline.garbage import skip_full_searches
from pipeline.hardware import machine
from pipeline.progress import say
from pipeline.training.fitting import Training, train_and_save

_JOB, _NOTES, _ERROR, _LOG = "job.pickle", "notes.json", "error.json", "torchrun.log"


def num_nodes(settings: Settings) -> int:
    return settings.slurm.nodes if "SLURM_JOB_ID" in os.environ else 1


def check_gpus(settings: Settings) -> None:
    """Either every process has a GPU, or none has."""
    if 0 < (found := len(machine.gpus(settings.run.device))) < settings.run.processes:
        raise PipelineError(
            f"--run-processes is {settings.run.processes}, but --run-device {settings.run.device} has {found} GPU(s); "
            "lower it, or pass --run-device cpu"
        )


def train_in_processes(context: Context, job: Training, target: Path) -> dict[str, Any]:
    """Returns the notes for the record. The processes end with this one, however that ends."""
    check_gpus(job.settings)
    with tempfile.TemporaryDirectory(prefix="processes-", dir=target.parent) as name:  # every node sees the cache
        folder = Path(name)
        modules = list(filter(is_user_code, job.settings.trusted_names()))
        (folder / _JOB).write_bytes(pickle.dumps((modules, pickle.dumps((job, target, context.cores)))))
        with (
            (folder / _LOG).open("w") as log,
            subprocess.Popen(
                _command(job.settings, folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            ) as launcher,
        ):
            assert launcher.stdout is not None
            for line in launcher.stdout:
                say(line.rstrip())
        if (folder / _ERROR).exists():
            raise PipelineError(read_json(folder / _ERROR)["error"])
        if launcher.returncode:
            say("\n".join((folder / _LOG).read_text(errors="replace").splitlines()[-20:]))
            raise PipelineError("a training process has stopped, as is shown above; run again to resume")
        return read_json(folder / _NOTES)


def _command(settings: Settings, folder: Path) -> list[str]:
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={settings.run.processes}"]
    work = ["-m", __name__, str(folder)]
    if (nodes := num_nodes(settings)) == 1:
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1", *work]
    with socket.create_server(("", 0)) as probe:
        meeting = f"--rdzv-endpoint={socket.gethostname()}:{probe.getsockname()[1]}"
    srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={settings.slurm.cores}"]
    srun += ["--overlap", "--cpu-bind=none", "--kill-on-bad-exit=1", "--unbuffered"]
    return [*srun, *torchrun, f"--nnodes={nodes}", "--rdzv-backend=c10d", meeting, *work]


def _end_with_the_stage() -> None:
    """The stage holds the other end of the standard input, and never writes to it."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _train_one_share(folder: Path) -> None:
    import torch
    from torch import distributed

    modules, pickled = pickle.loads((folder / _JOB).read_bytes())
    for name in modules:
        module_of(name)
    job, target, cores = pickle.loads(pickled)
    run = job.settings.run
    gpus = machine.gpus(run.device)
    device = machine.first_device(f"cuda:{gpus[int(os.environ['LOCAL_RANK'])]}") if gpus else "cpu"
    if gpus:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if gpus else "gloo")
    context = Context(job.settings.vary(run={"cores": max(1, cores // run.processes)}))
    if is_first := distributed.get_rank() == 0:
        say(f"{job.label}: {distributed.get_world_size()} processes, on {'GPUs' if gpus else 'CPUs'}")
    with context.guarding() as guard:
        history = train_and_save(context, job, device, target)
    if is_first:
        notes = {"history": history, "device": device, "fast_paths": guard.notes()}
        write_json(folder / _NOTES, notes | {"processes": distributed.get_world_size()})
    distributed.barrier()
    distributed.destroy_process_group()


def _main(folder: Path) -> None:
    skip_full_searches()
    threading.Thread(target=_end_with_the_stage, daemon=True).start()
    sys.stderr = sys.stdout  # torchrun's own lines go to its log
    try:
        _train_one_share(folder)
    except EXPECTED_ERRORS as error:
        write_json(folder / _ERROR, {"error": describe(error)})
        sys.exit(1)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
