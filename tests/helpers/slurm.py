"""A real Slurm cluster on loopback, from a temporary folder. Its two nodes are two daemons on this machine."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.helpers.programs import free_port, require, unavailable, wait_until

_CONFIG = """
ClusterName=vfib
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName=first NodeHostname={host} NodeAddr=127.0.0.1 Port={first_port} CPUs=1 RealMemory=8000
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port={second_port} CPUs=1 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


@contextmanager
def _daemon(folder, *command):
    with (folder / f"{command[0]}.log").open("a") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def cluster(monkeypatch):
    require("munged", "slurmctld", "slurmd", "sbatch")
    if os.geteuid():
        unavailable("slurmd must run as root")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True)))
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        ports = {f"{name}_port": free_port() for name in ("controller", "first", "second")}
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, host=host, **ports))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        places = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(
            _daemon(folder, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *places)
        )
        wait_until((folder / "munge.socket").exists, "munge", 30)
        stack.enter_context(_daemon(folder, "slurmctld", "-D"))
        for node in ("first", "second"):
            stack.enter_context(_daemon(folder, "slurmd", "-D", "-N", node))
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle", "the nodes", 60)
        try:
            yield
        finally:
            slurm("scancel", "--partition=main")
            wait_until(lambda: not slurm("squeue", "--noheader"), "the queue to empty", 60)
