"""A real Slurm cluster: munged and slurmctld on a head, and slurmd on two nodes that share one folder with it."""

import os
import secrets
import subprocess

from tests.support import runs
from tests.support.needs import program

NODES = {"node1": 6818, "node2": 6819}
CONFIG = """
ClusterName=tests
SlurmctldHost=head(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
CredType=cred/munge
# A requeued job waits until its credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=5
# The tests ask about jobs that have ended long before.
MinJobAge=3600
ReturnToService=2
GresTypes=gpu
NodeName=DEFAULT CPUs=64 RealMemory=1000000 Gres=gpu:a100:1
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=60 PriorityTier=2 PreemptMode=OFF
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=300
"""


class SlurmCluster:
    def __init__(self, network, shared):
        munged, controller, daemon = map(program, ("munged", "slurmctld", "slurmd"))
        folder, self.network = network.folder, network
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf")}
        nodes = "\n".join(f"NodeName={name} NodeAddr=127.0.0.1 Port={port}" for name, port in NODES.items())
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, nodes=nodes))
        (folder / "gres.conf").write_text("Name=gpu Type=a100 File=/dev/zero\n")
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))
        (folder / "munge.key").chmod(0o600)
        files = (
            f"--key-file={folder}/munge.key --socket={folder}/munge.socket --pid-file=/tmp/pid --seed-file=/tmp/seed"
        )
        scripts = {"munge": f"{munged} --foreground --force {files}", "head": f"mkdir /tmp/state; {controller} -D"}
        for name, script in (scripts | dict.fromkeys(NODES, f"mkdir /tmp/spool; {daemon} -D")).items():
            network.start(name, script, self.environment, {shared: shared})
            is_up = {"munge": (folder / "munge.socket").exists, "head": lambda: self._says("Running as primary")}
            runs.wait_until(is_up.get(name, lambda: True))
        runs.wait_until(lambda: self._says("") and self.run("sinfo", "-hp", "main", "-o%D %T") == "2 idle")

    def run(self, *command):
        done = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def field(self, folder, name):
        return self.run("squeue", "-h", "--states=all", f"--jobs={folder.read_job()['id']}", f"--Format={name}:200")

    def _says(self, text):
        return any([host.has_said(text) for host in self.network.hosts.values()])  # noqa: C419
