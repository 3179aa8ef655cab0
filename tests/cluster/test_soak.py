"""The short form of `make soak`, and that its checks can fail."""

from soak.checks import Record
from soak.declared import HOOK_LABEL, Declared
from soak.growth import Growth
from soak.run import soak


def test_replicas_come_through_every_kind_of_fault(tmp_path):
    report = soak(tmp_path, seed=1, seconds=40, replica_count=2)
    assert report.violations == []
    assert report.seen["hook runs"] and report.done["restart api server"] and report.done["kill replica"]


def write(verb, resource, name, version=0, body=None, code=200, restarts=0, labels=None, query=""):
    return {
        "verb": verb,
        "requestURI": f"/{resource}?{query}",
        "objectRef": {"resource": resource, "name": name},
        "responseStatus": {"code": code},
        "responseObject": {
            "metadata": {"name": name, "resourceVersion": str(version), "labels": labels},
            **(body or {}),
        },
        "stageTimestamp": "2020-01-01T00:00:00.000000Z",
        "restarts": restarts,
    }


def attempt(version, retries, **options):
    state = {"startedAt": "2020-01-01T00:00:00Z", "retryCount": retries}
    return write("patch", "applications", "app0", version, {"status": {"operationState": state}}, **options)


def hook(version, **options):
    return write("create", "jobs", f"app0-pre-{version}", version, code=201, labels={HOOK_LABEL: "app0-pre"}, **options)


def test_a_hook_may_run_once_in_each_attempt():
    def repeats(*events):
        return len(list(Record(events).repeated_hooks()))

    assert repeats(attempt(1, 0), hook(2), attempt(3, 0), hook(4)) == 1
    assert repeats(attempt(1, 0), hook(2), hook(4, restarts=1), attempt(5, 0, restarts=1)) == 1
    assert repeats(attempt(1, 0), hook(2), attempt(3, 1), hook(4)) == 0
    assert repeats(attempt(1, 0), hook(2), hook(3, query="dryRun=All")) == 0


def test_only_what_has_left_git_may_be_deleted():
    declared = Declared()
    declared.remove_loose(declared.add_app(), "loose0")
    record = Record([write("delete", "configmaps", name) for name in ("loose0", "loose1", "app0-pre")])
    assert len(list(record.wrongful_deletions(declared))) == 2
    declared.left_at["configmaps", "loose0"] = 0
    assert [line.split()[0] for line in record.wrongful_deletions(declared)] == ["configmaps/loose1"]


def test_a_cache_that_grows_is_not_flat(tmp_path):
    growth = Growth(None, tmp_path)
    for number in range(4):
        (tmp_path / str(number)).write_bytes(bytes(2**21))
        growth.sample()
    flat = {trend.name: trend.is_flat for trend in growth.trends()}
    assert not flat["cache MiB"] and flat["other files in the cache"]
