"""The live view of pod groups and queues that Volcano's parts share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, annotations_of, dig, is_deleting, key_of, parse_quantity
from dryrack.kube.pods import has_ended, node_of, requests_of

SCHEDULER = "volcano"
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
TASK_LABEL = "volcano.sh/task-spec"
# Admission adds this to Volcano's pods. kube-scheduler calls the extender only for pods that ask for it.
MARKER = "dryrack.dev/gang"
BUILT_IN_QUEUES = ("default", "root")

Amounts = Counter[str]


def group_key(pod: Obj) -> Key | None:
    name = annotations_of(pod).get(GROUP_ANNOTATION)
    return Key(key_of(pod).namespace, name) if name and pod["spec"].get("schedulerName") == SCHEDULER else None


def amounts(resources: Mapping[str, str] | None) -> Amounts:
    """A quota's spellings, such as `requests.cpu`, repeat the bare names."""
    wanted = {
        name: amount
        for name, amount in (resources or {}).items()
        if not name.startswith(("requests.", "limits.", "count/"))
    }
    parsed: Any = {name: parse_quantity(amount) for name, amount in wanted.items()}
    return Counter(parsed)


def demand(specs: Iterable[Obj]) -> Amounts:
    total: Amounts = Counter()
    for spec in specs:
        requested: Any = requests_of(spec) | {"pods": 1}
        total.update(requested)
    del total[MARKER]
    return total


def as_quantities(total: Amounts) -> dict[str, str]:
    return {
        name: str(int(amount)) if amount == int(amount) else f"{int(amount * 1000)}m"
        for name, amount in total.items()
        if amount
    }


def holds_resources(pod: Obj) -> bool:
    return bool(node_of(pod)) and not has_ended(pod)


def phase_of_group(group: Obj | None) -> str:
    return str(dig(group, "status", "phase", default="Pending"))


class Groups:
    def __init__(self, groups: Informer, queues: Informer, pods: Informer) -> None:
        self.objects, self.queues, self.pods = groups, queues, pods
        self._pods_of = pods.index(group_key)
        self.in_queue = groups.index(lambda group: group["spec"]["queue"])
        self.children_of = queues.index(lambda queue: queue["spec"].get("parent"))

    def members(self, key: Key) -> list[Obj]:
        return [pod for pod in self._pods_of(key) if not is_deleting(pod)]

    def queue(self, name: str) -> Obj | None:
        """The built-in queues count from the start, though the API server is slow to store a new kind."""
        return self.queues.get(Key("", name)) or ({"spec": {}} if name in BUILT_IN_QUEUES else None)

    def allocated(self, queue: str) -> Amounts:
        pods = (pod for group in self.in_queue(queue) for pod in self._pods_of(key_of(group)))
        return demand(pod["spec"] for pod in pods if holds_resources(pod))


def is_complete(group: Obj, pods: list[Obj]) -> bool:
    """Whether these pods are enough for the gang."""
    by_task = Counter(annotations_of(pod).get(TASK_LABEL) for pod in pods)
    minimum, of_tasks = group["spec"]["minMember"], group["spec"].get("minTaskMember", {})
    tasks_count = minimum >= sum(of_tasks.values())
    return len(pods) >= minimum and not (tasks_count and any(by_task[task] < count for task, count in of_tasks.items()))


def exceeded(wanted: Amounts, used: Amounts, limits: Mapping[str, Any]) -> list[str]:
    return sorted(
        name for name, amount in wanted.items() if amount and name in limits and used[name] + amount > limits[name]
    )
