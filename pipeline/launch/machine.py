"""The cores, GPUs and disk space that a job may use."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from pipeline.errors import PipelineError
from pipeline.progress import format_bytes


def available_cores() -> int:
    """Within the affinity mask, a container's quota and Slurm's allocation."""
    import joblib

    cores = int(joblib.cpu_count())
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


def gpus(device: str) -> list[int]:
    """The GPUs that `run.device` stands for. This starts CUDA, so call it only inside a running task."""
    if device == "cpu":
        return []
    import torch

    found = list(range(torch.cuda.device_count())) if torch.cuda.is_available() else []
    wanted = [int(device.partition(":")[2])] if ":" in device else found
    if device != "auto" and not (wanted and set(wanted) <= set(found)):
        raise PipelineError(f"--run-device is {device}, but this machine has {len(found)} GPU(s); use cpu or auto")
    return wanted


@contextmanager
def claim_device(device: str, workers: int = 1) -> Iterator[str]:
    """A torch device. Luigi's resources assign no GPU, so several workers take turns, each on the first free one."""
    choices = gpus(device)
    if not choices or workers == 1:
        yield f"cuda:{choices[0]}" if choices else "cpu"
        return
    import torch

    for gpu in itertools.cycle(choices):
        name = f"vfib-{os.getuid()}-gpu-{torch.cuda.get_device_properties(gpu).uuid}.lock"
        try:
            held = filelock.FileLock(Path(tempfile.gettempdir(), name)).acquire(blocking=False)
        except filelock.Timeout:
            time.sleep(0.1)
            continue
        with held:
            yield f"cuda:{gpu}"
        return


def check_disk(folder: Path, needed_bytes: float, what: str) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if needed_bytes > free:
        raise PipelineError(
            f"{what} need about {format_bytes(needed_bytes)}, but {folder} has {format_bytes(free)} free; "
            "make room (see `vfib clean`), or set --run-cachedir to a larger disk"
        )
