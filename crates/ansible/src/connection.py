"""A connection plugin that has pvbook run Ansible's commands, in the shell that it keeps open on the target.

That shell is already the `become` user's, so Ansible never switches user itself.
"""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.connection import ConnectionBase

IMPORTER = Path(__file__).with_name("pvbook_importer.py").read_bytes()
MAIN = b'\nif __name__ == "__main__":\n'


def with_importer(stdin: bytes) -> bytes:
    """Adds `importer.py` to a module that is wrapped as Ansible 2.19 does it. Any other input stays as it is."""
    if b"\n_ANSIBALLZ_WRAPPER = True" not in stdin or stdin.count(MAIN) != 1:
        return stdin
    return stdin.replace(MAIN, b"\n" + IMPORTER + MAIN)


class Connection(ConnectionBase):  # type: ignore[misc]
    # `server.py` sets these two. Some action plugins refuse a transport that is `local`.
    channel: Any = None
    transport = "pvbook"

    has_pipelining = True
    # pvbook's is a POSIX shell. Through `sh -c`, the task's environment would be in a process's arguments.
    allow_executable = False

    def get_option(self, option: str, hostvars: object = None) -> Any:
        # With no user named, `~` is the home of the shell's own user.
        if option == "remote_user":
            return None
        return super().get_option(option, hostvars)

    def _connect(self) -> Connection:
        return self

    def close(self) -> None:
        pass

    def reset(self) -> None:
        pass

    def _ask(self, command: dict[str, Any]) -> tuple[int, bytes, bytes]:
        self.channel.send({"command": command})
        output = self.channel.receive()
        if output is None:
            raise AnsibleConnectionFailure("pvbook cannot run a command on the host")
        stdout, stderr = (base64.b64decode(output[s]) for s in ("stdout", "stderr"))
        return output["status"], stdout, stderr

    def _transfer(self, direction: str, source: str, destination: str) -> None:
        paths = {"source": os.fsdecode(source), "destination": os.fsdecode(destination)}
        status, _, stderr = self._ask({direction: paths})
        if status != 0:
            raise AnsibleError(
                f"cannot copy {source}: {stderr.decode(errors='replace')}"
            )

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        stdin = base64.b64encode(with_importer(in_data or b"")).decode()
        return self._ask({"run": {"text": cmd, "stdin": stdin}})

    def put_file(self, in_path: str, out_path: str) -> None:
        self._transfer("put", in_path, out_path)

    def fetch_file(self, in_path: str, out_path: str) -> None:
        self._transfer("fetch", in_path, out_path)
