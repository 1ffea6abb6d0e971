"""Three machines on one bridge, each with a disk and a node. This process must have a network namespace to itself."""

import re
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from driver.checks import wait_until
from driver.cluster import NODES
from driver.processes import APART, Process, Processes

ADDRESSES = {node: f"192.0.2.{node}" for node in NODES}
SERVERS = ",".join(f"{address}:9092" for address in ADDRESSES.values())
SLOWDOWN = 4
"""An emulated CPU is too slow for the default timeouts, so the guests' clocks run this many times slower too."""


def slow_clock() -> str:
    """A guest counts this machine's cycles. These flags make it take too many of them for a second."""
    megahertz = float(re.findall(r"cpu MHz\s*: (\S+)", Path("/proc/cpuinfo").read_text())[0])
    return f"tsc=reliable tsc_early_khz={int(megahertz * 1000 * SLOWDOWN)}"


def make_network() -> None:
    commands = ["link set lo up", "link add bridge0 up type bridge", "address add 192.0.2.254/24 dev bridge0"]
    for node in NODES:
        commands += [f"tuntap add tap{node} mode tap", f"link set tap{node} up master bridge0"]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Guests:
    def __init__(self, boot_files: Path, processes: Processes, settings: Mapping[str, object]) -> None:
        self._boot_files, self._processes, self._settings = boot_files, processes, settings
        self._machines: list[Process] = []
        self._disks: list[Process] = []
        for node in NODES:
            options = ["-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0"]
            subprocess.run(["mkfs.ext4", *options, self._image(node), "2G"], check=True, stdout=subprocess.DEVNULL)

    def power_on(self) -> None:
        """Returns as soon as every node begins to recover."""
        self._disks = [self._start_disk(node) for node in NODES]
        self._machines = [self._start_machine(node) for node in NODES]
        wait_until("the guests have booted", lambda: all("The node starts." in it.errors() for it in self.alive()))

    def alive(self) -> list[Process]:
        """A node that exits takes its machine with it."""
        return [it.alive() for it in self._machines]

    def cut_power(self) -> None:
        doomed = [*self.alive(), *self._disks]
        for process in doomed:
            process.signal(signal.SIGKILL)
        for process in doomed:
            process.kill()

    def _image(self, node: int) -> Path:
        return self._processes.folder / f"disk-{node}.img"

    def _start_disk(self, node: int) -> Process:
        """A disk with a volatile cache: a block reaches the image only when the guest flushes.

        If qemu wrote to the image itself, this machine's page cache would keep every block, flushed or not.
        """
        ready = self._image(node).with_suffix(".pid")
        ready.unlink(missing_ok=True)
        command = [
            *("nbdkit", "--exit-with-parent", "--ipaddr=192.0.2.254", f"--port={10800 + node}", f"--pidfile={ready}"),
            *("--filter=cache", "file", self._image(node), "cache=writeback", "cache-min-block-size=4096"),
        ]
        disk = self._processes.start(f"disk-{node}", command)
        wait_until("a disk is ready", lambda: disk.alive() and ready.exists())
        return disk

    def _start_machine(self, node: int) -> Process:
        settings = {
            "node.id": node,
            "listeners": f"PLAINTEXT://{ADDRESSES[node]}:9092,CONTROLLER://{ADDRESSES[node]}:9093",
            "controller.quorum.voters": ",".join(f"{it}@{ADDRESSES[it]}:9093" for it in NODES),
            "log.dirs": "/data",
            # The load uses one partition of each. The default of 50 would only make every recovery slow.
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            **self._settings,
        }
        flags = " ".join(f"--config={name}={value}" for name, value in settings.items())
        # The kernel's tests of its timer and its ciphers are unreliable or slow under emulation.
        kernel = "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests"
        command = [
            *(*APART, "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Westmere,+rdrand", "-m", 512),
            *("-nodefaults", "-display", "none", "-no-reboot"),
            *("-chardev", "file,id=console,path=/dev/stderr,append=on", "-serial", "chardev:console"),
            *("-kernel", self._boot_files / "kernel", "-initrd", self._boot_files / "initramfs"),
            *("-append", f"{kernel} {slow_clock()} address={ADDRESSES[node]}/24 -- {flags}"),
            *("-drive", f"file=nbd://192.0.2.254:{10800 + node},format=raw,if=virtio,cache=writeback"),
            *("-netdev", f"tap,id=net,ifname=tap{node},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,mac=52:54:00:00:00:0{node},romfile="),
        ]
        return self._processes.start(f"machine-{node}", command)
