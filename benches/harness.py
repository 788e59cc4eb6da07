"""Timing programs, and the servers that they are timed against."""

import getpass
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float


def median(timings: Sequence[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


@dataclass(frozen=True)
class Served:
    """A line of `pvbook sim serve --requests`."""

    seconds: float
    connection: int
    method: str
    path: str
    status: int | None


@dataclass(frozen=True)
class Bench:
    """A scratch directory in which programs run, and the pvbook under test."""

    pvbook: str
    root: Path

    def write(self, name: str, content: object) -> None:
        """Anything but text is written as JSON, which is YAML too."""
        text = content if isinstance(content, str) else json.dumps(content)
        (self.root / name).write_text(text)

    def time(self, command: Sequence[str], env: dict[str, str] | None = None) -> Timing:
        log = self.root / "output.log"
        with log.open("wb") as output:
            began = time.perf_counter()
            child = subprocess.Popen(
                command,
                cwd=self.root,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
        return Timing(seconds, usage.ru_maxrss / 1024)

    def expect(self, text: str) -> None:
        """Stops unless the last program printed `text`."""
        output = (self.root / "output.log").read_text()
        if text not in output:
            raise SystemExit(f"expected {text!r} in:\n{output[-2000:]}")

    def median(self, command: Sequence[str], runs: int) -> Timing:
        return median([self.time(command) for _ in range(runs)])

    def served(self) -> list[Served]:
        """The requests that the last simulator served."""
        with (self.root / "requests.jsonl").open() as lines:
            return [Served(**json.loads(line)) for line in lines]

    @contextmanager
    def simulator(self, *flags: str) -> Iterator[dict[str, str]]:
        """Serves a simulated cluster, and gives the environment that reaches it."""
        command = [self.pvbook, "sim", "serve", "--requests", "requests.jsonl", *flags]
        with subprocess.Popen(command, cwd=self.root, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout is not None
                greeting: dict[str, str] = json.loads(server.stdout.readline())
                yield {f"PVE_{key.upper()}": value for key, value in greeting.items()}
            finally:
                server.terminate()

    @contextmanager
    def sshd(self, setting: str = "") -> Iterator[None]:
        """Serves SSH on loopback. In `ssh_config`, every host name leads to it."""
        root = self.root
        for key in ("host_key", "key"):
            (root / key).unlink(missing_ok=True)
            self.time(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        host_key = (root / "host_key.pub").read_text()
        self.write("known_hosts", f"[127.0.0.1]:{port} {host_key}")
        # The empty home keeps the user's shell start-up files out of the figures.
        self.write(
            "sshd_config",
            f"ListenAddress 127.0.0.1:{port}\nHostKey {root}/host_key\n"
            f"AuthorizedKeysFile {root}/key.pub\nStrictModes no\nPidFile none\n"
            f"MaxStartups 1000\nSubsystem sftp internal-sftp\nSetEnv HOME={root}\n"
            f"{setting}\n",
        )
        self.write(
            "ssh_config",
            f"Host *\n  HostName 127.0.0.1\n  Port {port}\n  User {getpass.getuser()}\n"
            f"  IdentityFile {root}/key\n  UserKnownHostsFile {root}/known_hosts\n",
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        command = ["/usr/sbin/sshd", "-D", "-f", f"{root}/sshd_config"]
        with subprocess.Popen(command) as server:
            try:
                login = ["ssh", "-F", "ssh_config", "-o", "ConnectionAttempts=10"]
                self.time([*login, "probe", "true"])
                yield
            finally:
                server.terminate()
