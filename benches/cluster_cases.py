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
        requests = bench.served()
        writes = sum(request.method != "GET" for request in requests)
        return timing, f"{len(requests) / count:.1f} requests a VM, {writes} writes"

    for work in (
        "50 VMs: clone, set, resize, start",
        "The same, with nothing to change",
    ):
        own, asked = run("ours.state", lambda _: ours(bench))
        peer, they_asked = run("theirs.state", theirs)
        yield Row(work, own, f"{asked}. {beside(own, 'Ansible', peer)}, {they_asked}")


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


def drift(bench: Bench) -> Iterator[Row]:
    nodes = [{"name": f"pve{n + 1}"} for n in range(32)]
    config = {"cores": 2, "memory": 2048, "ciuser": "admin", "scsi0": "ceph:10"}
    timings, counts = [], []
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
        counts.append(len(bench.served()))
    growth = f"{timings[1].seconds / timings[0].seconds:.1f} times 500 VMs"
    asked = f"{counts[1]:,} requests against {counts[0]:,}"
    work = "`plan` of 5,000 VMs on 32 nodes, nothing to change"
    yield Row(work, timings[1], f"{growth}; {asked}")
