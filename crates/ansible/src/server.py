"""Runs modules, filters, tests and lookups for pvbook, inside the user's `ansible-playbook`.

Ansible loads this file as an inventory plugin, whose `parse` never returns. `protocol.rs` has the messages.
"""

from __future__ import annotations

import copy
import gc
import json
import os
import select
import shutil
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from ansible import constants, template
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.playbook.play import Play
from ansible.playbook.task import Task
from ansible.plugins import loader as plugins
from ansible.plugins.inventory import BaseInventoryPlugin
from ansible.utils.collection_loader import AnsibleCollectionConfig
from ansible.vars.manager import VariableManager

Json = Any

CONNECTION = "pvbook_connection"
ITEM = "pvbook_item"

# From 2.19 on, Ansible renders only text that is marked as a template. Before, it rendered all that was not marked.
if hasattr(template, "trust_as_template"):
    as_template = template.trust_as_template

    def as_data(value: Json) -> Json:
        return value
else:
    from ansible.utils.unsafe_proxy import wrap_var as as_data  # type: ignore[no-redef]

    as_template = str


def to_json(value: object) -> Json:
    """What `json` cannot write by itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset, Iterator)):
        return list(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.file = connection.makefile("rw", encoding="utf-8", errors="replace")

    def send(self, message: Json) -> None:
        self.file.write(json.dumps(message, default=to_json, ensure_ascii=False) + "\n")
        self.file.flush()

    def receive(self) -> Json:
        line = self.file.readline()
        if not line:
            # pvbook has gone. A worker would wait for ever for a task's process that ended with 0.
            os._exit(1)
        return json.loads(line)


class Variables(MutableMapping[str, Json]):
    """The variables of pvbook's task, each fetched when it is read."""

    def __init__(self, channel: Channel, search_path: list[str]) -> None:
        self.channel = channel
        self.fetched: dict[str, Json] = {"ansible_search_path": search_path}
        channel.send({"variable": None})
        self.names = dict.fromkeys([*channel.receive(), *self.fetched])

    def __getitem__(self, name: str) -> Json:
        if name in self.names and name not in self.fetched:
            self.channel.send({"variable": name})
            self.fetched[name] = as_data(self.channel.receive())
        return self.fetched[name]

    def __setitem__(self, name: str, value: Json) -> None:
        self.names[name] = None
        self.fetched[name] = value

    def __delitem__(self, name: str) -> None:
        del self.names[name]
        self.fetched.pop(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def copy(self) -> Variables:
        other = copy.copy(self)
        other.names, other.fetched = dict(self.names), dict(self.fetched)
        return other


class Worker:
    def __init__(self, connection: socket.socket) -> None:
        self.channel = Channel(connection)
        self.loader = DataLoader()
        self.folders: list[str] = []

    def serve(self) -> None:
        self.channel.send(os.getpid())
        while True:
            request = self.channel.receive()
            try:
                self.add_folders(request["folders"])
                if "find" in request:
                    result = self.find(**request["find"])
                elif "group" in request:
                    result = self.is_in_group(**request["group"])
                elif "task" in request:
                    result = self.run(request["task"])
                else:
                    result = self.call(**request["call"])
                self.channel.send({"result": result})
            except Exception as error:  # noqa: BLE001
                # The lines after the first may quote the task, with its arguments.
                self.channel.send({"error": str(error).strip().partition("\n")[0]})

    def add_folders(self, folders: list[str]) -> None:
        if folders == self.folders:
            return
        for folder in folders[len(self.folders) :]:
            plugins.add_all_plugin_dirs(folder)
        self.folders = folders
        AnsibleCollectionConfig.playbook_paths = folders

    def find(self, kind: str, name: str, collections: list[str]) -> bool:
        if kind == "module":
            search = [*collections, "ansible.legacy"]
            loaders = [plugins.module_loader, plugins.action_loader]
            return any(
                one.find_plugin_with_context(name, collection_list=search).resolved
                for one in loaders
            )
        if kind == "lookup":
            return bool(plugins.lookup_loader.find_plugin_with_context(name).resolved)
        probe = as_template("{{ name is " + kind + " }}")
        found = template.Templar(loader=self.loader, variables={"name": name}).template(
            probe
        )
        return found in (True, "True")

    def is_in_group(self, group: str, module: str, collections: list[str]) -> bool:
        play = Play.load(
            {"hosts": "all", "module_defaults": {group: {}}}, loader=self.loader
        )
        found = plugins.module_loader.find_plugin_with_context(
            module, collection_list=[*collections, "ansible.legacy"]
        )
        return found.resolved_fqcn in play._action_groups

    def call(
        self,
        kind: str,
        name: str,
        args: list[Json],
        kwargs: dict[str, Json],
        search_path: list[str],
    ) -> Json:
        self.start_at_playbook(search_path)
        args, kwargs = as_data(args), as_data(kwargs)
        if kind == "lookup":
            variables = Variables(self.channel, search_path)
            templar = template.Templar(loader=self.loader, variables=variables)
            lookup = plugins.lookup_loader.get(
                name, loader=self.loader, templar=templar
            )
            return lookup.run(args, variables=variables, **kwargs)
        # The name is one that `find` has found, and so is no code.
        operator = "|" if kind == "filter" else "is"
        values = {"input": args[0], "args": args[1:], "kwargs": kwargs}
        return self.evaluate(f"input {operator} {name}(*args, **kwargs)", values)

    def evaluate(self, expression: str, values: dict[str, Json]) -> Json:
        """The value as a playbook sees it, without Ansible's own types."""
        text = as_template("{{ (" + expression + ") | to_json | string }}")
        templar = template.Templar(loader=self.loader, variables=values)
        return json.loads(templar.template(text))

    def start_at_playbook(self, search_path: list[str]) -> None:
        """A plugin's relative paths start at the playbook, whose folder is the last to be searched."""
        self.loader.set_basedir(search_path[-1] if search_path else ".")

    def run(self, task: dict[str, Json]) -> Json:
        self.start_at_playbook(task["search_path"])
        inventory = InventoryManager(loader=self.loader, parse=False)
        inventory.add_host(task["host"], group="all")
        host = inventory.get_host(task["host"])
        host.vars.update(host_variables(task))
        # Ansible forks for the task. That process talks to pvbook while this one waits for it.
        connection = plugins.connection_loader.get(CONNECTION, class_only=True)
        connection.channel = self.channel
        connection.transport = "local" if task["is_local"] else "pvbook"
        variables = VariableManager(loader=self.loader, inventory=inventory)
        # The task stands in no role here, so it is told where its files are.
        Task.get_search_path = lambda _: task["search_path"]
        call = {
            task["module"]: as_data(task["args"]),
            "environment": as_data(task["environment"]),
            "check_mode": task["check_mode"],
            "diff": task["diff"],
            "register": "result",
            # Ansible registers `invocation` only for the items of a loop.
            "loop": [0],
            "loop_control": {"loop_var": ITEM},
            "ignore_errors": True,
            "ignore_unreachable": True,
        }
        play = {
            "hosts": "all",
            "gather_facts": False,
            "strategy": "linear",
            "collections": task["collections"],
            "tasks": [call],
        }
        loaded = Play.load(play, variable_manager=variables, loader=self.loader)
        queue = TaskQueueManager(
            inventory,
            variables,
            self.loader,
            passwords={},
            forks=1,
            # A project's own callback would be shown the task's secrets.
            run_additional_callbacks=False,
        )
        try:
            queue.run(loaded)
        finally:
            queue.cleanup()
        return only_item(self.evaluate("result", variables.get_vars(host=host)))


def only_item(result: dict[str, Json]) -> Json:
    """The result of a loop's one item, or of the loop if that failed as a whole."""
    if not result.get("results"):
        return result
    item = result["results"][0]
    for name in (ITEM, "ansible_loop_var"):
        item.pop(name, None)
    # Ansible moves these from the items to the loop.
    for name in ("warnings", "deprecations"):
        if name in result:
            item.setdefault(name, result[name])
    return item


def host_variables(task: dict[str, Json]) -> dict[str, Json]:
    python = constants.config.get_config_value("INTERPRETER_PYTHON")
    # On this machine, Ansible's own Python has the libraries that were installed for it.
    if task["is_local"] and (
        python.startswith("auto") or task["host"] in constants.LOCALHOST
    ):
        python = sys.executable
    return {
        "ansible_connection": CONNECTION,
        "ansible_become": False,
        "ansible_python_interpreter": "auto_silent" if python == "auto" else python,
        **as_data(task["variables"]),
    }


def warm_up() -> None:
    """Loads what nearly every task needs, as each process that Ansible forks would otherwise do anew."""
    for loader, names in [
        (plugins.action_loader, ["normal", "ansible.legacy.normal"]),
        (plugins.connection_loader, [CONNECTION]),
        (plugins.shell_loader, ["sh"]),
        (plugins.strategy_loader, ["linear"]),
    ]:
        for name in names:
            loader.get(name, class_only=True)


def serve(folder: str) -> None:
    """Forks a worker for each connection, until pvbook closes the standard input."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.path.join(folder, "socket"))
    listener.listen(socket.SOMAXCONN)
    plugins.connection_loader.add_directory(folder)
    warm_up()
    # Each worker polls for its task's result. At Ansible's own rate, that takes more time than the worker's other work.
    constants.DEFAULT_INTERNAL_POLL_INTERVAL = 0.005
    # The collector would otherwise visit, and so copy, all of this memory in each fork.
    gc.freeze()
    pvbook = os.dup(0)
    os.write(1, b"\npvbook: ready\n")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while pvbook not in select.select([listener.fileno(), pvbook], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            try:
                os.setpgid(0, 0)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                listener.close()
                Worker(connection).serve()
            finally:
                os._exit(1)
        connection.close()
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(constants.DEFAULT_LOCAL_TMP, ignore_errors=True)
    os._exit(0)


class InventoryModule(BaseInventoryPlugin):  # type: ignore[misc]
    NAME = "pvbook_server"

    def parse(
        self, inventory: object, loader: object, path: str, cache: bool = True
    ) -> None:
        serve(os.path.dirname(path))
