"""How a container ended, and what it said. Its words may hold the Secret values that it was given."""

from collections.abc import Iterable, Iterator

from tiphys.engine.comparison import secrets_of
from tiphys.engine.explain.family import pods_of
from tiphys.engine.explain.questions import Listing, LogTail, Lookup
from tiphys.engine.explain.snapshot import Snapshot, event_time
from tiphys.model.masking import mask_text, secret_values
from tiphys.model.objects import GroupKind, Json, ResourceKey, dig, maps_at
from tiphys.model.times import parse_time

_MEANINGS = {
    126: "its command is not executable",
    127: "its command was not found",
    134: "it aborted",
    137: "it was killed",
    139: "a segmentation fault",
    143: "it was told to stop",
}


def statuses_of(pod: Json) -> Iterator[tuple[str, Json, Json]]:
    """The list that a container is in, its spec and its status. Init containers come first."""
    for part, reported in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        specs = {spec["name"]: spec for spec in maps_at(pod, "spec", part)}
        yield from (
            (part, specs.get(one["name"], {"name": one["name"]}), one) for one in maps_at(pod, "status", reported)
        )


def describe_exit(ended: Json) -> str:
    code = ended.get("exitCode")
    meaning = "it ran out of memory" if ended.get("reason") == "OOMKilled" else _MEANINGS.get(code or 0)
    return f"exit code {code}" + (f" ({meaning})" if meaning else "")


def masked(snapshot: Snapshot, pod: Json, text: str) -> str:
    if not text:
        return ""
    namespace = pod["metadata"]["namespace"]
    mounted = [snapshot.ask(Lookup(ResourceKey("", "Secret", namespace, name))) for name in _secret_names(pod["spec"])]
    if snapshot.is_kept and None in mounted:
        return "(left out: the pod's Secrets could not be read, so their values could not be masked)"
    used = (value for body in mounted for value in secret_values(body))
    return mask_text(text, (*used, *secrets_of(snapshot.comparison.resources)))


def last_words(snapshot: Snapshot, pod: Json, status: Json) -> list[str]:
    """Of the run that ended. While a container waits to be restarted, either log may be the one."""
    has_ended = dig(status, "state", "terminated") is not None
    choices = (False,) if has_ended else (True,) if dig(status, "state", "running") is not None else (True, False)
    tails = [snapshot.ask(LogTail(ResourceKey.of(pod), status["name"], previous)) for previous in choices]
    tail = masked(snapshot, pod, "\n".join(next(filter(None, tails), [])))
    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}
    said = masked(snapshot, pod, str(ended.get("message") or "").strip())
    return [
        *([f"Its termination message: {said}"] if said else []),
        *([f"log: {line}" for line in tail.split("\n")] if tail else ["No log of that run is available."]),
    ]


def without_logs(evidence: Iterable[str]) -> list[str]:
    """For an asker who has no right to logs."""
    hidden = "Its log is left out: that takes the right to read logs."
    return list(dict.fromkeys(hidden if str(line).startswith("log: ") else line for line in evidence))


def evidence_of_run(snapshot: Snapshot, body: Json) -> list[str]:
    """For a Job, or whatever else ran pods to an end: the newest failure. The first line is the cause."""
    for pod in pods_of(snapshot, body):
        if dig(pod, "status", "reason") in ("Evicted", "DeadlineExceeded"):
            return [f"Its pod was stopped ({pod['status']['reason']}): {dig(pod, 'status', 'message')}"]
        for _, spec, status in statuses_of(pod):
            ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
            if ended and ended.get("exitCode"):
                limit = dig(spec, "resources", "limits", "memory") if ended.get("reason") == "OOMKilled" else None
                return [
                    f"The container {status['name']} ended with {describe_exit(ended)}.",
                    f"{ResourceKey.of(pod)} ran {spec.get('image')}"
                    + (f", with a memory limit of {limit}." if limit else "."),
                    *last_words(snapshot, pod, status),
                ]
    return _warnings_about_pods(snapshot, body)


def _warnings_about_pods(snapshot: Snapshot, body: Json) -> list[str]:
    """A Job that runs out of time deletes its pods. Their events stay."""
    key, since = ResourceKey.of(body), parse_time(dig(body, "metadata", "creationTimestamp"))
    events = snapshot.ask(Listing(GroupKind("", "Event"), key.namespace, fields="involvedObject.kind=Pod,type=Warning"))
    said = [
        str(event.get("message"))
        for event in events or ()
        if dig(event, "involvedObject", "name").rpartition("-")[0] == key.name and event_time(event) >= since
        if event.get("reason") in ("Failed", "FailedMount", "FailedScheduling") and "create container" not in str(event)
    ]
    return [f"Its pod never ran: {max(said, key=len)}"] if said else []


def _secret_names(value: object) -> list[str]:
    if isinstance(value, list):
        return list(dict.fromkeys(name for item in value for name in _secret_names(item)))
    if not isinstance(value, dict):
        return []
    references = [value.get(field) for field in ("secretKeyRef", "secretRef", "secret")]
    own = [dig(reference, "name") or dig(reference, "secretName") for reference in references]
    return [*filter(None, own), *_secret_names(list(value.values()))]
