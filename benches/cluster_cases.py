"""The cases against a simulated cluster."""

from collections.abc import Callable, Iterator

from harness import Bench, Served, Timing
from plays import Row, Task, ansible, beside, hosts, ours, play

FLEET: list[Task] = [
    {"vm_clone": {"template": 9000}},
    {"vm_config": {"cores": 2, "memory": 2048, "ciuser": "admin"}},
    {"disk_resize": {"disk": "scsi0", "size": "10G"}},
    {"vm_power": {"state": "started"}},
]


# The config of a VM for which `FLEET` has nothing to do.
SETTLED: dict[str, object] = {"cores": 2, "memory": 2048, "ciuser": "admin"}
SETTLED |= {"scsi0": "ceph:10"}
# The number of guests of the largest cluster.
LARGE = 5000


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


def requests_of(bench: Bench, count: int) -> str:
    """What the last simulator was asked, for `count` VMs."""
    requests = bench.served()
    writes = sum(request.method != "GET" for request in requests)
    return f"{len(requests) / count:.1f} requests a VM, {writes} writes"


def fleet(bench: Bench) -> Iterator[Row]:
    count = 50
    variables = {"ansible_python_interpreter": "{{ ansible_playbook_python }}"}
    ids = "{{ 100 + number }}"
    inventory = hosts(count, ansible_connection="local", pve_vmid=ids, **variables)
    bench.write("hosts.yml", inventory)
    bench.write("site.yml", play(FLEET, "graph"))

    def theirs(env: dict[str, str]) -> list[str]:
        bench.write("theirs.yml", play(collection_fleet(env)))
        return ansible("theirs.yml")

    def run(
        state: str, command: Callable[[dict[str, str]], list[str]]
    ) -> tuple[Timing, str]:
        """One run on the cluster that is kept in `state`, and what it asked of it."""
        with bench.simulator("--time-scale", "0.02", "--state", state) as env:
            timing = bench.time(command(env), env)
        return timing, requests_of(bench, count)

    for work in (
        "50 VMs: clone, set, resize, start",
        "The same, with nothing to change",
    ):
        own, asked = run("ours.state", lambda _: ours(bench))
        peer, they_asked = run("theirs.state", theirs)
        yield Row(work, own, f"{asked}. {beside(own, 'Ansible', peer)}, {they_asked}")


def composed(bench: Bench) -> Iterator[Row]:
    """One `vm` task beside the separate tasks that it stands for."""
    count = 50
    settings: Task = {"cores": 2, "memory": 2048, "ciuser": "admin"}
    data = "#cloud-config\npackages: [qemu-guest-agent]\n"
    disks = {"scsi0": {"size": "10G"}}
    one: list[Task] = [
        {"vm": {"template": 9000, "disks": disks, "vendor_data": data} | settings}
    ]
    name = "{{ inventory_hostname }}.yml"
    separate: list[Task] = [
        {"snippet_upload": {"storage": "cephfs", "filename": name, "content": data}},
        {"vm_clone": {"template": 9000}},
        {"vm_config": settings | {"cicustom": {"vendor": f"cephfs:snippets/{name}"}}},
        {"disk_resize": {"disk": "scsi0", "size": "10G"}},
        {"cloudinit_regen": None},
        {"vm_power": {"state": "started"}},
        {"vm_wait": {"for": "cloud_init"}},
    ]
    inventory = hosts(count, pve_vmid="{{ 100 + number }}")
    bench.write("hosts.yml", inventory)
    # The simulator keeps its nodes' snippets on this machine.
    nodes = {"pve[1:3]": {"ansible_connection": "local"}}
    bench.write("nodes.yml", {"nodes": {"hosts": nodes}})
    command = [*ours(bench), "-i", "nodes.yml", "-l", "!nodes"]

    def run(state: str, tasks: list[Task]) -> tuple[Timing, str]:
        bench.write("site.yml", play(tasks, "graph"))
        with bench.simulator("--time-scale", "0.02", "--state", state) as env:
            timing = bench.time(command, env)
        return timing, requests_of(bench, count)

    for work in ("50 VMs with `vm`, booted", "The same, with nothing to change"):
        own, asked = run("one.state", one)
        theirs, they_asked = run("separate.state", separate)
        peer = beside(own, "Seven tasks", theirs)
        yield Row(work, own, f"{asked}. {peer}, {they_asked}")


# Seconds, at time scale 1. These are the simulator's defaults.
DURATIONS = {"fork": 0.1, "allocate": 0.8, "copy_per_gib": 2.5, "config": 0.05}
DURATIONS |= {"resize": 0.8, "start": 2.0, "boot": 15.0}
STORAGE_LIMIT = 2
TEMPLATE_GIB = 3


def least_seconds(linked: int, full: int) -> float:
    """No order of work ends sooner: every clone holds a permit of the one storage, and
    the VM that is cloned last has still to be resized, started and booted."""
    # A clone allocates a disk and a cloud-init volume, and then writes its config.
    each = DURATIONS["fork"] + 2 * DURATIONS["allocate"] + DURATIONS["config"]
    copying = full * TEMPLATE_GIB * DURATIONS["copy_per_gib"]
    last = DURATIONS["resize"] + DURATIONS["start"] + DURATIONS["boot"]
    return ((linked + full) * each + copying) / STORAGE_LIMIT + last


def bound(bench: Bench) -> Iterator[Row]:
    count = 200
    clone: Task = {"vm_clone": {"template": 9000, "full": "{{ number is odd }}"}}
    bench.write("site.yml", play([clone, *FLEET[1:], {"vm_wait": None}], "graph"))
    places = {"pve_vmid": "{{ 100 + number }}", "pve_node": "pve{{ number % 3 + 1 }}"}
    bench.write("hosts.yml", hosts(count, pve_storage_limit=STORAGE_LIMIT, **places))
    bench.write("cluster.yml", {"durations": DURATIONS})
    with bench.simulator("--cluster", "cluster.yml") as env:
        own = bench.time(ours(bench), env)
    requests = bench.served()

    def times(wanted: Callable[[Served], bool]) -> list[float]:
        return [
            request.seconds - requests[0].seconds
            for request in requests
            if wanted(request)
        ]

    up = times(lambda request: "/agent/" in request.path and request.status == 200)
    clones = times(lambda request: request.path.endswith("/clone"))
    least = least_seconds(count // 2, count // 2)
    yield Row(
        "200 VMs on 3 nodes, full and linked clones, booted",
        own,
        f"{own.seconds / least:.3f} times the bound of {least:.0f} s. The first is up at "
        f"{up[0]:.0f} s; the last clone starts at {clones[-1]:.0f} s",
    )


def spread_cluster(
    count: int, config: Callable[[int], dict[str, object]]
) -> dict[str, object]:
    """A cluster file with the running VMs h0, h1 and so on, over 32 nodes."""
    nodes = [{"name": f"pve{n + 1}"} for n in range(32)]
    guests = [
        {"vmid": 100 + n, "name": f"h{n}", "node": f"pve{n % 32 + 1}"}
        | {"running": True, "config": config(n)}
        for n in range(count)
    ]
    return {"nodes": nodes, "guests": guests}


def timed_plan(bench: Bench, *flags: str) -> tuple[Timing, int]:
    """A plan of `FLEET` on the cluster of `cluster.yml`, and its number of requests."""
    bench.write("site.yml", play(FLEET, "graph"))
    with bench.simulator("--time-scale", "0.02", "--cluster", "cluster.yml") as env:
        timing = bench.time([*ours(bench, "plan"), *flags], env)
    return timing, len(bench.served())


def drift(bench: Bench) -> Iterator[Row]:
    timings, counts = [], []
    for count in (LARGE // 10, LARGE):
        bench.write("cluster.yml", spread_cluster(count, lambda _: SETTLED))
        bench.write("hosts.yml", hosts(count, pve_vmid="{{ 100 + number }}"))
        timing, requests = timed_plan(bench, "--exit-code")
        timings.append(timing)
        counts.append(requests)
    growth = f"{timings[1].seconds / timings[0].seconds:.1f} times {LARGE // 10} VMs"
    asked = f"{counts[1]:,} requests against {counts[0]:,}"
    work = f"`plan` of {LARGE:,} VMs on 32 nodes, nothing to change"
    yield Row(work, timings[1], f"{growth}; {asked}")


def orphans(bench: Bench) -> Iterator[Row]:
    """The cluster of `drift` as a fleet, of which one VM in a hundred has lost its host."""
    lost = LARGE // 100
    ids = "{{ 100 + number }}"
    bench.write("cluster.yml", spread_cluster(LARGE, lambda _: SETTLED))
    bench.write("hosts.yml", hosts(LARGE, pve_vmid=ids))
    plain, plain_requests = timed_plan(bench, "--exit-code")

    def member(n: int) -> dict[str, object]:
        fields = f"vmid={100 + n} made fleet=bench fleet.host=h{n}"
        return SETTLED | {"description": f"[//]: # (pvbook v1 {fields})"}

    bench.write("cluster.yml", spread_cluster(LARGE, member))
    bench.write("hosts.yml", hosts(LARGE - lost, pve_vmid=ids, pve_fleet="bench"))
    own, requests = timed_plan(bench)
    bench.expect(f"has {lost} orphans")
    yield Row(
        f"`plan` of a fleet of {LARGE:,} VMs, {lost} of them orphans",
        own,
        f"{requests:,} requests. With no fleet: {plain.seconds:.2f} s, "
        f"{plain.megabytes:.0f} MB, {plain_requests:,} requests",
    )
