"""What every case is made of: a play, an inventory, commands, and a row of the table."""

from dataclasses import dataclass

from harness import Bench, Timing

Task = dict[str, object]


@dataclass(frozen=True)
class Row:
    work: str
    own: Timing
    compared: str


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


def beside(own: Timing, peer: str, theirs: Timing) -> str:
    ratio = theirs.seconds / own.seconds
    return f"{peer} {theirs.seconds:.2f} s: {ratio:.1f} times as long"
