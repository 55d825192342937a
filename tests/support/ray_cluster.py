"""Running a command beside a Ray cluster of two nodes, where there is no network but loopback.

Ray's defaults look up an outside address, and may ask clouds' metadata services about the host.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
# With their own process ids too, so that nothing outlives the command or can be hit by mistake.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
_SET_FLAGS, _UP = 0x8914, 1


def beside_a_cluster(*command):
    return [*ISOLATED, sys.executable, "-m", __name__, *map(str, command)]


def start_node(*options):
    start = [Path(sys.executable).with_name("ray"), "start", "--disable-usage-stats"]
    node = ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=200000000"]
    subprocess.run([*start, *options, *node], check=True, stdout=subprocess.DEVNULL)


def main(command):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as own:
        fcntl.ioctl(own, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_AUTH_TOKEN"] = os.urandom(16).hex()
    # In memory: a node stalls for seconds if its logs wait for the disk that outputs go to.
    with tempfile.TemporaryDirectory(dir="/dev/shm", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder  # short, since its sockets are there
        start_node("--head", "--include-dashboard=false")
        start_node(f"--address={ADDRESS}")
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
