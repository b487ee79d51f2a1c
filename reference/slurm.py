"""A real Slurm of one host, in network and process namespaces of its own. It needs root and Debian's packages."""

import os
import subprocess
import time
from contextlib import contextmanager

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES
PartitionName=short Nodes=ALL MaxTime=10
"""

# The daemons want an address besides 127.0.0.1. When the shell's input closes it ends, and with it the namespaces.
START = """
hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D -N localhost >slurmd.log 2>&1 &
echo started
read -r _
"""


def until(condition, what):
    """Polls `condition` and returns its first true value. The deadline only stops a test from hanging."""
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return found


class Cluster:
    def __init__(self, holder, environment):
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", f"--uts=/proc/{holder.pid}/ns/uts"]
        self.environment = environment

    def start(self, *command, **options):
        """Starts a program that can reach this Slurm and nothing else."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.enter, *command], env=os.environ | self.environment, **pipes, **options)

    def ask(self, *command):
        return self.start(*command).communicate()[0].split()

    def tasks(self, states):
        return self.ask("squeue", "--noheader", "--array", f"--states={states}", "--format=%i")


@contextmanager
def cluster(folder):
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    environment = {"SLURM_CONF": str(folder / "slurm.conf")}
    command = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c", START]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=os.environ | environment, **pipes) as holder:
        assert holder.stdout.readline() == "started\n", "making namespaces needs root"
        started = Cluster(holder, environment)
        until(lambda: started.ask("sinfo", "--noheader", "--format=%t") == ["idle"], f"Slurm; see {folder}")
        yield started
