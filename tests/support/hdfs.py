"""A real HDFS of one node on loopback, from the folder that `make test-hdfs` fills."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from .clusters import free_port
from .outputs import ROOT

HOME = ROOT / ".venv-hdfs"


def client_environment():
    """The client is the Hadoop of the installed pyspark."""
    jars = Path(find_spec("pyspark").origin).with_name("jars")
    own = [*jars.glob("hadoop-client-*"), *jars.glob("slf4j-api*"), *HOME.glob("jars/commons-lang-2*")]
    return {
        "ARROW_LIBHDFS_DIR": str(HOME),
        "CLASSPATH": os.pathsep.join(map(str, own)),
        "JAVA_HOME": str(Path(shutil.which("javac")).resolve().parents[1]),
    }


@contextmanager
def hdfs_server(folder):
    """Gives its URL."""
    port, web_port = free_port(), free_port()
    settings = {
        "fs.defaultFS": f"hdfs://127.0.0.1:{port}",
        "hadoop.tmp.dir": folder / "data",
        "dfs.namenode.http-address": f"127.0.0.1:{web_port}",
        "dfs.datanode.hostname": "127.0.0.1",
        "dfs.webhdfs.enabled": "false",
        "dfs.replication": 1,
        **{f"dfs.datanode.{name}address": "127.0.0.1:0" for name in ("", "http.", "ipc.")},
    }
    entries = (
        f"<property><name>{key}</name><value>{one}</value></property>" for key, one in settings.items()
    )
    text = f"<configuration>{''.join(entries)}</configuration>"
    for name in ("core-site.xml", "hdfs-site.xml"):
        (folder / name).write_text(text)
    for name in ("hdfs", "datanode", "static"):
        (folder / "webapps" / name).mkdir(parents=True)
    classes = os.pathsep.join(map(str, [folder, HOME / "jars/*"]))
    java = ["java", "--add-opens", "java.base/java.lang=ALL-UNNAMED", "-cp", classes]
    name_node, data_node = (
        f"org.apache.hadoop.hdfs.server.{one.lower()}.{one}" for one in ("NameNode", "DataNode")
    )
    with ExitStack() as running:
        output = {"stdout": running.enter_context(open(folder / "log", "w")), "stderr": subprocess.STDOUT}
        subprocess.run([*java, name_node, "-format"], check=True, **output)
        for node in (name_node, data_node):
            running.callback(running.enter_context(subprocess.Popen([*java, node], **output)).kill)
        _wait_for_data_node(web_port)
        yield settings["fs.defaultFS"]


def _wait_for_data_node(web_port):
    url = f"http://127.0.0.1:{web_port}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
    for _ in range(300):
        with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=5) as answer:
            if b'"NumLiveDataNodes" : 1' in answer.read():
                return
        time.sleep(0.2)
    raise TimeoutError("HDFS did not start")
