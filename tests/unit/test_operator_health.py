"""The health of operators' kinds."""

import pytest

from tiphys.engine.health import assess
from tiphys.engine.health.operators import RULES


def conditions(*rows, **shared):
    names = ("type", "status", "reason")
    return {"conditions": [dict(zip(names, row.split(), strict=False)) | shared for row in rows]}


def health_of(kind, status, spec=None, **metadata):
    group, name = kind.split()
    metadata |= {"name": "a", "generation": 2}
    return assess({"apiVersion": f"{group}/v1", "kind": name, "metadata": metadata, "spec": spec, "status": status})


CERTIFICATE, ROLLOUT = "cert-manager.io Certificate", "argoproj.io Rollout"
GATEWAY, ROUTE = "gateway.networking.k8s.io Gateway", "gateway.networking.k8s.io HTTPRoute"
RELEASE, TOPIC = "helm.toolkit.fluxcd.io HelmRelease", "kafka.strimzi.io KafkaTopic"
POSTGRES, DATABASE = "postgresql.cnpg.io Cluster", "postgresql.cnpg.io Database"
OLD, NEW = {"observedGeneration": 1}, {"observedGeneration": 2}
ATTACHED = {"parentRefs": [{"name": "edge"}]}
ONE_POD = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "currentPodHash": "b"}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        (CERTIFICATE, {}, None, "Progressing"),
        (CERTIFICATE, {}, conditions("Ready True", **NEW), "Healthy"),
        (CERTIFICATE, {}, conditions("Ready True", **OLD), "Progressing"),
        (CERTIFICATE, {}, conditions("Ready False", "Issuing True"), "Progressing"),
        (CERTIFICATE, {}, conditions("Ready False", "Issuing False"), "Degraded"),
        ("cert-manager.io CertificateRequest", {}, conditions("Ready False Pending"), "Progressing"),
        (ROLLOUT, {}, {"phase": "Healthy", "observedGeneration": "1"}, "Progressing"),
        (ROLLOUT, {}, {"phase": "Paused", "observedGeneration": "2"}, "Suspended"),
        (ROLLOUT, {}, ONE_POD | {"stableRS": "b", "observedGeneration": "f00d"}, "Healthy"),
        (ROLLOUT, {}, ONE_POD | {"stableRS": "a"}, "Progressing"),
        (ROLLOUT, {"replicas": 0}, None, "Progressing"),
        ("argoproj.io AnalysisRun", {}, {"phase": "Inconclusive"}, "Unknown"),
        ("argoproj.io CronWorkflow", {}, None, "Healthy"),
        (GATEWAY, {}, conditions("Accepted True", "Programmed False AddressNotAssigned"), "Progressing"),
        (GATEWAY, {}, conditions("Programmed True") | {"listeners": [conditions("Conflicted True")]}, "Degraded"),
        (ROUTE, {}, None, "Healthy"),
        (ROUTE, ATTACHED, None, "Progressing"),
        (ROUTE, ATTACHED, {"parents": [conditions("Accepted True"), conditions("Accepted False")]}, "Degraded"),
        (ROUTE, ATTACHED, {"parents": [conditions("Accepted True"), conditions("Accepted False", **OLD)]}, "Healthy"),
        ("external-secrets.io ClusterExternalSecret", {}, {"failedNamespaces": [{"namespace": "b"}]}, "Degraded"),
        ("bitnami.com SealedSecret", {}, OLD | conditions("Synced False"), "Progressing"),
        (RELEASE, {"suspend": True}, None, "Suspended"),
        (RELEASE, {}, OLD | conditions("Reconciling True", "Ready False", **NEW), "Degraded"),
        (RELEASE, {}, NEW | conditions("Ready True", **OLD), "Healthy"),
        ("source.toolkit.fluxcd.io HelmRepository", {"type": "oci"}, None, "Healthy"),
        ("keda.sh ScaledObject", {}, conditions("Ready True", "Fallback True"), "Degraded"),
        ("keda.sh ScaledJob", {}, conditions("Ready Unknown"), "Progressing"),
        ("monitoring.coreos.com Alertmanager", {}, conditions("Available Degraded"), "Progressing"),
        ("monitoring.coreos.com Prometheus", {}, conditions("Available True", "Reconciled False"), "Degraded"),
        (POSTGRES, {}, {"phase": "Creating a new replica"}, "Progressing"),
        (POSTGRES, {}, {"phase": "Waiting for user action"}, "Suspended"),
        (DATABASE, {}, OLD | {"applied": False}, "Degraded"),
        (DATABASE, {}, OLD | {"applied": True}, "Progressing"),
        (TOPIC, {}, NEW | conditions("Ready False"), "Degraded"),
        (TOPIC, {}, OLD | conditions("Ready True"), "Progressing"),
        ("kafka.strimzi.io Kafka", {}, conditions("NotReady True Creating"), "Progressing"),
    ],
)
def test_status(kind, spec, status, expected):
    assert health_of(kind, status, spec).status == expected


def test_a_rollout_waits_for_a_change_of_its_workload():
    status = {"phase": "Healthy", "workloadObservedGeneration": "4"}
    for generation, expected in (("4", "Healthy"), ("5", "Progressing")):
        annotations = {"rollout.argoproj.io/workload-generation": generation}
        assert health_of(ROLLOUT, status, annotations=annotations).status == expected


def test_the_message_is_the_conditions_own():
    assert health_of(CERTIFICATE, conditions("Ready False", message="Expired")).message == "Expired"
    assert health_of(RELEASE, conditions("Ready Unknown", message="Installing")).message == "Installing"
    parent = {"parentRef": {"name": "edge"}, **conditions("ResolvedRefs False", message="No such Service")}
    assert health_of(ROUTE, {"parents": [parent]}).message == "edge: No such Service"


@pytest.mark.parametrize(
    "kind",
    [
        "argoproj.io WorkflowTemplate",
        "gateway.networking.k8s.io ReferenceGrant",
        "kafka.strimzi.io KafkaNodePool",
        "monitoring.coreos.com ServiceMonitor",
        "notification.toolkit.fluxcd.io Alert",
    ],
)
def test_a_kind_that_never_gets_ready_has_no_health(kind):
    assert health_of(kind, None) is None


@pytest.mark.parametrize("junk", [None, "x", 7, float("inf"), [], [None, "x"], {"a": []}, [{"type": [], "status": {}}]])
def test_a_malformed_status_does_not_raise(junk):
    names = ("conditions", "parents", "listeners", "phase", "observedGeneration", "replicas", "applied", "message")
    for group, kind in RULES:
        for status in (junk, *({name: junk} for name in names), {"parents": [{"conditions": junk}]}):
            assert isinstance(health_of(f"{group} {kind}", status, junk).message, str)
