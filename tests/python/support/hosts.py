"""Hosts made of namespaces: each has its own name, processes, network and /mnt."""

import json
import subprocess

import pytest

from harness import wait_for

NAMESPACES = ["--net", "--uts", "--mount", "--pid"]
MOST_HOSTS = 4


def etc_hosts(own):
    """As on Debian, a host's own name leads to loopback."""
    others = (f"10.99.0.{n + 1} node{n}\n" for n in range(MOST_HOSTS) if n != own)
    return f"127.0.0.1 localhost\n127.0.1.1 node{own}\n{''.join(others)}"


class Host:
    def __init__(self, job, number, disk="64m"):
        self.job = job
        self.name, self.address = f"node{number}", f"10.99.0.{number + 1}"
        self.ipv6 = f"fd99::{number + 1}"
        if subprocess.run(["unshare", *NAMESPACES, "--fork", "true"], check=False).returncode:
            pytest.skip("this user may not make namespaces")
        names = job.scratch / f"hosts-{number}"
        names.write_text(etc_hosts(number))
        boot = f"""hostname {self.name} && ip link set lo up && mount --bind {names} /etc/hosts &&
            mount -t tmpfs -o size={disk} tmpfs /mnt && echo up &&
            while :; do sleep 600 & wait; done"""
        # All that runs on the host ends with this process.
        self.process = job.spawn(
            "unshare", *NAMESPACES, "--kill-child", "--mount-proc", "bash", "-c", boot
        )
        wait_for(lambda: "up" in self.process.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.output
        with open(f"/proc/{self.process.pid}/task/{self.process.pid}/children") as children:
            self.pid = children.read().split()[0]
        # The chief's Unix socket goes to TMPDIR, and so is out of the other host's sight.
        self.enter = [
            "nsenter",
            "--target",
            self.pid,
            *NAMESPACES,
            f"--wdns={job.scratch}",
            "env",
            "TMPDIR=/mnt",
        ]

    def run(self, *command):
        return subprocess.run(
            [*self.enter, *map(str, command)], check=True, capture_output=True, text=True
        ).stdout

    def spawn(self, *command, **options):
        return self.job.spawn(*self.enter, *command, **options)

    def start(self, rank, size, body, **options):
        return self.job.start(rank, size, body, wrapper=self.enter, **options)

    def plug(self, is_in=True):
        self.run("ip", "link", "set", "wire", "up" if is_in else "down")

    def relays(self):
        """The pids, on this host, of those that ranks have started."""
        listing = self.run("bash", "-c", "cat /mnt/gatherd-relay-*/chief.json 2>/dev/null || true")
        return [json.loads(line)["pid"] for line in listing.splitlines()]

    def kill(self, pid, name="KILL"):
        self.run("bash", "-c", f"kill -{name} {pid}")


def hosts_on_a_switch(job, count):
    """The first of them is the switch."""
    first, *others = hosts = [Host(job, number) for number in range(count)]
    first.run("ip", "link", "add", "wire", "type", "bridge")
    for host in others:
        cable = f"ip link add name {host.name} netns {first.pid} type veth peer name wire"
        subprocess.run([*cable.split(), "netns", host.pid], check=True)
        first.run("ip", "link", "set", host.name, "master", "wire", "up")
    for host in hosts:
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "wire")
        host.plug()
    return hosts


def two_hosts(job):
    a, b = Host(job, 0), Host(job, 1)
    cable = f"ip link add name wire netns {a.pid} type veth peer name wire netns {b.pid}"
    subprocess.run(cable.split(), check=True)
    for host in (a, b):
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "wire")
        host.run("ip", "address", "add", f"{host.ipv6}/64", "dev", "wire", "nodad")
        host.plug()
    return a, b
