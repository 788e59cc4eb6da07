#!/usr/bin/env python3
"""Runs pvbook beside its peers and prints a table. See docs/performance.md."""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Bench, Timing

Row = tuple[str, Timing, str]
Task = dict[str, object]


def play(tasks: list[Task], strategy: str = "linear") -> list[Task]:
    return [
        {"hosts": "all", "strategy": strategy, "gather_facts": False, "tasks": tasks}
    ]


def hosts(count: int, **variables: object) -> object:
    names = {f"h{n}": {"number": n} for n in range(count)}
    return {"all": {"hosts": names, "vars": variables}}


def ours(bench: Bench, verb: str = "run") -> list[str]:
    return [bench.pvbook, verb, "site.yml", "-i", "hosts.yml"]


def ansible(playbook: str = "site.yml") -> list[str]:
    return ["ansible-playbook", playbook, "-i", "hosts.yml"]


def beside(work: str, own: Timing, peer: str, theirs: Timing) -> Row:
    ratio = theirs.seconds / own.seconds
    return work, own, f"{peer} {theirs.seconds:.2f} s: {ratio:.1f} times as long"


def engine_tasks(count: int) -> list[Task]:
    kinds: list[Task] = [
        {"set_fact": {"label": "{{ inventory_hostname }}-{{ number + 1 }}"}},
        {"assert": {"that": "label.startswith(inventory_hostname)"}},
        {"debug": {"msg": "{{ label | upper }}"}},
    ]
    return [kinds[n % 3] for n in range(count)]


def startup(bench: Bench) -> Iterator[Row]:
    bench.write("hosts.yml", hosts(1, ansible_connection="local"))
    bench.write("site.yml", play([{"debug": {"msg": "hello"}}]))
    own, theirs = bench.median(ours(bench), 21), bench.median(ansible(), 3)
    yield beside("Start-up, one `debug` task", own, "Ansible", theirs)


def engine(bench: Bench) -> Iterator[Row]:
    bench.write("hosts.yml", hosts(100, ansible_connection="local"))
    bench.write("site.yml", play(engine_tasks(20)))
    own, theirs = bench.median(ours(bench), 5), bench.time(ansible())
    yield beside("100 hosts by 20 built-in tasks", own, "Ansible", theirs)


def scale(bench: Bench) -> Iterator[Row]:
    for strategy in ("linear", "graph"):
        bench.write("site.yml", play(engine_tasks(50), strategy))
        bench.write("hosts.yml", hosts(1000, ansible_connection="local"))
        small = bench.median(ours(bench), 3)
        bench.write("hosts.yml", hosts(10000, ansible_connection="local"))
        work = f"10,000 hosts by 50 built-in tasks, `{strategy}`"
        large = bench.time(ours(bench))
        yield work, large, f"{large.seconds / small.seconds:.1f} times 1,000 hosts"


def ssh(bench: Bench) -> Iterator[Row]:
    """Five each of: a directory, a file's content, a line in a file, a link."""
    tasks: list[Task] = []
    deploy = "from io import StringIO\nfrom pyinfra import host\n"
    deploy += "from pyinfra.operations import files\n"
    for n in range(5):
        here = f"{bench.root}/out/{{{{ inventory_hostname }}}}/{n}"
        tasks += [
            {"file": {"path": here, "state": "directory"}},
            {"copy": {"dest": f"{here}/a", "content": "one\n"}},
            {"lineinfile": {"path": f"{here}/a", "line": "two"}},
            {"file": {"path": f"{here}/b", "src": f"{here}/a", "state": "link"}},
        ]
        deploy += (
            f"d = '{bench.root}/out/' + host.name + '/{n}'\nfiles.directory(d)\n"
            "files.put(StringIO('one\\n'), d + '/a')\nfiles.line(d + '/a', 'two')\n"
            "files.link(d + '/b', target=d + '/a')\n"
        )
    config = f"{bench.root}/ssh_config"
    bench.write("site.yml", play(tasks))
    bench.write("hosts.yml", hosts(10, ansible_ssh_common_args=f"-F {config}"))
    bench.write("deploy.py", deploy)
    known_hosts = f"{bench.root}/known_hosts"
    data = {"ssh_config_file": config, "ssh_known_hosts_file": known_hosts}
    bench.write("inventory.py", f"hosts = {[(f'h{n}', data) for n in range(10)]!r}")

    def from_nothing(command: list[str]) -> Timing:
        timings = []
        for _ in range(3):
            timings.append(bench.time(command))
            if (bench.root / "out/h9/4/b").read_text() != "one\ntwo\n":
                raise SystemExit(f"{command[0]} did not do the work")
            shutil.rmtree(bench.root / "out")
        return sorted(timings, key=lambda timing: timing.seconds)[1]

    with bench.sshd():
        own = from_nothing([*ours(bench), "-f", "10"])
        theirs = from_nothing(["pyinfra", "-y", "inventory.py", "deploy.py"])
    yield beside("10 hosts by 20 file tasks over SSH", own, "pyinfra", theirs)


FLEET: list[Task] = [
    {"vm_clone": {"template": 9000}},
    {"vm_config": {"cores": 2, "memory": 2048, "ciuser": "admin"}},
    {"disk_resize": {"disk": "scsi0", "size": "10G"}},
    {"vm_power": {"state": "started"}},
]


def collection_fleet(env: dict[str, str]) -> list[Task]:
    """The same work as `FLEET`, in community.proxmox's words."""
    user, rest = env["PVE_TOKEN"].split("!")
    token, secret = rest.split("=")
    login = {"api_user": user, "api_token_id": token, "api_token_secret": secret}
    port = env["PVE_URL"].rsplit(":", 1)[1]
    api = login | {"api_host": "127.0.0.1", "api_port": port, "validate_certs": False}
    vm = api | {"vmid": "{{ pve_vmid }}"}
    named = vm | {"name": "{{ inventory_hostname }}", "node": "pve1"}
    clone = {"clone": "debian-12", "vmid": 9000, "newid": "{{ pve_vmid }}"}
    settings = {"cores": 2, "memory": 2048, "ciuser": "admin", "update": True}
    resize = {"disk": "scsi0", "size": "10G", "state": "resized"}
    kvm = "community.proxmox.proxmox_kvm"
    return [
        {kvm: named | clone | {"full": False, "format": "unspecified"}},
        {kvm: named | settings},
        {"community.proxmox.proxmox_disk": vm | resize},
        {kvm: named | {"state": "started"}},
    ]


def fleet(bench: Bench) -> Iterator[Row]:
    variables = {"ansible_python_interpreter": "{{ ansible_playbook_python }}"}
    ids = "{{ 100 + number }}"
    inventory = hosts(50, ansible_connection="local", pve_vmid=ids, **variables)
    bench.write("hosts.yml", inventory)
    bench.write("site.yml", play(FLEET, "graph"))
    with bench.simulator("--time-scale", "0.02") as env:
        own = [bench.time(ours(bench), env) for _ in range(2)]
    with bench.simulator("--time-scale", "0.02") as env:
        bench.write("theirs.yml", play(collection_fleet(env)))
        theirs = [bench.time(ansible("theirs.yml")) for _ in range(2)]
    yield beside("50 VMs: clone, set, resize, start", own[0], "Ansible", theirs[0])
    yield beside("The same, with nothing to change", own[1], "Ansible", theirs[1])


def drift(bench: Bench) -> Iterator[Row]:
    nodes = [{"name": f"pve{n + 1}"} for n in range(32)]
    config = {"cores": 2, "memory": 2048, "ciuser": "admin", "scsi0": "ceph:10"}
    timings = []
    for count in (500, 5000):
        guests = [
            {"vmid": 100 + n, "name": f"h{n}", "node": f"pve{n % 32 + 1}"}
            | {"running": True, "config": config}
            for n in range(count)
        ]
        bench.write("cluster.yml", {"nodes": nodes, "guests": guests})
        bench.write("hosts.yml", hosts(count, pve_vmid="{{ 100 + number }}"))
        bench.write("site.yml", play(FLEET, "graph"))
        with bench.simulator("--time-scale", "0.02", "--cluster", "cluster.yml") as env:
            timings.append(bench.time([*ours(bench, "plan"), "--exit-code"], env))
    growth = f"{timings[1].seconds / timings[0].seconds:.1f} times 500 VMs"
    yield "`plan` of 5,000 VMs on 32 nodes, nothing to change", timings[1], growth


CASES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    case.__name__: case for case in (fleet, drift, engine, scale, ssh, startup)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pvbook", default="target/release/pvbook", type=Path)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    arguments = parser.parse_args()
    print("| Work | pvbook | Peak memory | Compared |\n|---|---|---|---|")
    for name in arguments.case or CASES:
        with tempfile.TemporaryDirectory() as root:
            bench = Bench(str(arguments.pvbook.resolve()), Path(root))
            for work, own, compared in CASES[name](bench):
                cost = f"{own.seconds:.3f} s | {own.megabytes:.0f} MB"
                print(f"| {work} | {cost} | {compared} |", flush=True)


if __name__ == "__main__":
    main()
