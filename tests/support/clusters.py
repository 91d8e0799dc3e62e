"""A real Spark, Ray and Slurm on this machine. Each gives the environment that its workers have."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

SPARK_ON_LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
_SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES
PartitionName=other Nodes=ALL
"""


@contextmanager
def spark_cluster(environment):
    """Two executors in processes of their own, in the caller's session."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.speculation": "true",
        **{f"spark.executorEnv.{name}": value for name, value in environment.items()},
    }
    with mock.patch.dict(os.environ, SPARK_ON_LOOPBACK, PYSPARK_PYTHON=sys.executable):
        session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


@contextmanager
def private_ray():
    """Its environment. Without this file in the home folder, Ray asks the clouds' metadata services."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        yield {**on_loopback, "HOME": home, "RAY_TMPDIR": home}


@contextmanager
def ray_cluster(environment, **resources):
    with private_ray() as private:
        with mock.patch.dict(os.environ, private | environment):
            import ray

            ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, **resources)
        try:
            yield
        finally:
            ray.shutdown()


def slurm_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def slurm_cluster():
    """One node. It gives the environment in which sbatch finds it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        facts = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "folder": folder}
        (folder / "slurm.conf").write_text(_SLURM_CONF.format(**facts, ports=[free_port(), free_port()]))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        found = {"SLURM_CONF": str(folder / "slurm.conf")}
        environment = {**os.environ, **found}

        def start(name, *flags):
            command = [slurm_program(name), *flags]
            daemon = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL, cwd=folder)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        def is_idle():
            return (
                subprocess.run(["sinfo", "-ho%T"], env=environment, capture_output=True).stdout == b"idle\n"
            )

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(is_idle)
        stack.callback(subprocess.run, ["scancel", "--me"], env=environment)
        yield found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ranks_on_loopback():
    """The environment for processes of `torch.distributed`."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return {**os.environ, "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
