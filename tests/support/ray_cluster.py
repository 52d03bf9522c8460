"""A real Ray cluster: a head that takes no work, and two nodes that share only one folder.

Ray asks cloud metadata addresses and reports to its makers even with its statistics off. The settings here stop that,
the guard ends any of its Python processes that tries, and the network has only loopback.
"""

import secrets
import sys

import requests

from tests.support import runs

ADDRESS, SHARED = "http://127.0.0.1:8265", "/mnt/shared disk"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    # Otherwise it learns its address by connecting to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# With that last setting `ray start` joins no cluster, so this starts a node as Ray's own cluster_utils does.
JOIN = """
import signal
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict(min_worker_port=0, max_worker_port=0, node_manager_port=0, dashboard_agent_listen_port=0)
sizes = dict(num_cpus=2, num_gpus=1, object_store_memory=80 << 20, resources={"fast_disk": 1})
node = Node(RayParams(gcs_address="127.0.0.1:6379", node_ip_address="127.0.0.1", **ports, **sizes), head=False)
signal.pause()
"""


class RayCluster:
    def __init__(self, network):
        self.network, self.token = network, secrets.token_hex(32)
        self.shared, self._home = network.folder / "shared", network.folder / "home"
        for folder in (self.shared, self._home):
            folder.mkdir()
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")  # With it, Ray asks no metadata address.
        (self._home / "join.py").write_text(JOIN)
        self.environment = QUIET | {"RAY_AUTH_TOKEN": self.token}
        sizes = f"--num-cpus=0 --object-store-memory={80 << 20}"
        self._start("head", f"ray start --head --block --disable-usage-stats --node-ip-address=127.0.0.1 {sizes}", {})
        runs.wait_until(lambda: network.hosts["head"].has_said("Ray runtime started"))
        for name in ("node1", "node2"):
            self.join(name)
        runs.wait_until(lambda: self.living_nodes() == 3)

    def join(self, name):
        self._start(name, f"{sys.executable} /mnt/home/join.py", {SHARED: self.shared})

    def get(self, path):
        return requests.get(ADDRESS + path, headers={"Authorization": f"Bearer {self.token}"}, timeout=60).json()

    def living_nodes(self):
        assert all(host.has_said("") for host in self.network.hosts.values())
        return sum(node["state"] == "ALIVE" for node in self.get("/api/v0/nodes")["data"]["result"]["result"])

    def _start(self, name, script, mounts):
        own = {"HOME": "/mnt/home", "PYTHONUNBUFFERED": "1", "RAY_memory_monitor_refresh_ms": "0"}
        # A lost node is noticed in seconds.
        own |= {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
        self.network.start(name, script, self.environment | own, {"/mnt/home": self._home, **mounts})
