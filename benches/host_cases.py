"""The cases without a cluster: the engine by itself, and tasks over SSH."""

import shutil
from collections.abc import Iterator

from harness import Bench, Timing, median
from plays import Row, Task, ansible, beside, hosts, ours, play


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
    yield Row("Start-up, one `debug` task", own, beside(own, "Ansible", theirs))


def engine(bench: Bench) -> Iterator[Row]:
    bench.write("hosts.yml", hosts(100, ansible_connection="local"))
    bench.write("site.yml", play(engine_tasks(20)))
    own, theirs = bench.median(ours(bench), 5), bench.time(ansible())
    yield Row("100 hosts by 20 built-in tasks", own, beside(own, "Ansible", theirs))


def scale(bench: Bench) -> Iterator[Row]:
    for strategy in ("linear", "graph"):
        bench.write("site.yml", play(engine_tasks(50), strategy))
        bench.write("hosts.yml", hosts(1000, ansible_connection="local"))
        small = bench.median(ours(bench), 3)
        bench.write("hosts.yml", hosts(10000, ansible_connection="local"))
        work = f"10,000 hosts by 50 built-in tasks, `{strategy}`"
        large = bench.median(ours(bench), 3)
        yield Row(work, large, f"{large.seconds / small.seconds:.1f} times 1,000 hosts")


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
        for _ in range(5):
            timings.append(bench.time(command))
            if (bench.root / "out/h9/4/b").read_text() != "one\ntwo\n":
                raise SystemExit(f"{command[0]} did not do the work")
            shutil.rmtree(bench.root / "out")
        return median(timings)

    # OpenSSH prefers a post-quantum key exchange, which pyinfra's paramiko lacks.
    for work, setting in (
        ("10 hosts by 20 file tasks over SSH", ""),
        ("The same, both with X25519", "KexAlgorithms curve25519-sha256@libssh.org"),
    ):
        with bench.sshd(setting):
            own = from_nothing([*ours(bench), "-f", "10"])
            theirs = from_nothing(["pyinfra", "-y", "inventory.py", "deploy.py"])
        yield Row(work, own, beside(own, "pyinfra", theirs))


def fallback(bench: Bench) -> Iterator[Row]:
    """A module that only Ansible has, on one host and on five."""
    options = f"-F {bench.root}/ssh_config"
    tasks: list[Task] = [
        {"community.general.python_requirements_info": {}, "register": "found"}
    ] * 20
    tasks.append({"assert": {"that": "found.python_version is defined"}})
    bench.write("site.yml", play(tasks))
    for count in (1, 5):
        bench.write("hosts.yml", hosts(count, ansible_ssh_common_args=options))
        with bench.sshd():
            own = bench.median([*ours(bench), "--ansible-fallback"], 3)
            theirs = bench.median(["env", "ANSIBLE_PIPELINING=1", *ansible()], 3)
        work = f"{count} SSH hosts by 20 tasks that are left to Ansible"
        yield Row(work, own, beside(own, "Ansible", theirs))


def crowd(bench: Bench) -> Iterator[Row]:
    """Every host at once, with too few descriptors for a shell on each."""
    count, options = 500, f"-F {bench.root}/ssh_config"
    dest = f"{bench.root}/out/{{{{ inventory_hostname }}}}"
    tasks: list[Task] = [
        {"copy": {"dest": dest, "content": "one\n"}},
        {"lineinfile": {"path": dest, "line": "two"}},
    ]
    (bench.root / "out").mkdir()
    bench.write("site.yml", play(tasks, "graph"))
    bench.write("hosts.yml", hosts(count, ansible_ssh_common_args=options))
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]
    with bench.sshd():
        own = bench.time([*limited, *ours(bench), "-f", str(count)])
    files = [path.read_text() for path in (bench.root / "out").iterdir()]
    if files != ["one\ntwo\n"] * count:
        raise SystemExit("pvbook did not do the work")
    yield Row(f"{count} SSH hosts by 2 file tasks", own, "Under `ulimit -n 1024`")
