"""What a cluster has already, and so what an installation must leave alone. It only reads."""

from dataclasses import dataclass, field, replace

from tiphys.engine.grants import RBAC
from tiphys.kube.discovery import SECRETS, Served
from tiphys.kube.errors import ApiError
from tiphys.model.clusters import CLUSTER_SELECTOR, Cluster, Clusters
from tiphys.model.errors import TiphysError
from tiphys.model.objects import CRD, NAMESPACE, ApiKind, Json, ResourceKey, dig, maps_at
from tiphys.service.doctor.inventory import list_unless_forbidden
from tiphys.service.install.definitions import DEFINED, NAME, definition_name, is_ours
from tiphys.service.install.manifests import OWN_CLUSTER_SECRET, Options, first_settings, manifests, own_cluster_secret
from tiphys.service.session import Session

DEFINITIONS_COMMAND = "tiphys install --crds-only --apply"

_WORKLOADS = [Served(ApiKind("apps", "v1", kind), f"{kind.lower()}s", True) for kind in ("Deployment", "StatefulSet")]
_CLUSTER_BINDINGS = Served(ApiKind(RBAC, "v1", "ClusterRoleBinding"), "clusterrolebindings", False)
_ARGO_CONTROLLERS = {
    "application-controller": "apps",
    "applicationset-controller": "ApplicationSets",
    "notifications-controller": "notifications",
}


@dataclass
class Survey:
    options: Options  # with what is installed, wherever nothing was asked for
    wanted: list[Json] = field(default_factory=list)
    live: dict[ResourceKey, Json] = field(default_factory=dict)
    kept: list[ResourceKey] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # reasons not to apply


def path_of(body: Json, *, named: bool = True) -> str:
    """Without discovery, which does not know a kind whose CRD is about to be made. All our plurals are regular."""
    key = ResourceKey.of(body)
    served = Served(ApiKind.of(body), f"{key.kind.lower()}s", bool(key.namespace))
    return served.path(key.namespace, key.name if named else "")


def is_only_a_start(key: ResourceKey) -> bool:
    """Whether it is made once and never written again."""
    return key.group_kind == NAMESPACE or key in map(ResourceKey.of, first_settings(key.namespace))


async def take_survey(session: Session, options: Options) -> Survey:
    survey = Survey(options)
    if not options.definitions_only:
        await _look_at_workloads(session, survey)
    if options.namespaced:
        await _require_definitions(session)
    for body in manifests(survey.options):
        key, live = ResourceKey.of(body), await _find(session, body)
        if live:
            survey.live[key] = live
        if live and (is_only_a_start(key) or (key.group_kind == CRD and not is_ours(live))):
            survey.kept.append(key)
        else:
            survey.wanted.append(body)
    if not options.definitions_only:
        await _look_at_own_cluster(session, survey)
    if options.namespaced:
        await _look_for_cluster_wide_rights(session, survey)
    return survey


def advice_for(error: ApiError, body: Json, options: Options) -> str:
    if error.status != 403:
        return ""
    if not body["metadata"].get("namespace"):
        return "" if options.definitions_only else "; without cluster-wide rights, use --namespaced"
    if "argoproj.io" in str(error):
        return f"; a cluster's admin gives namespace admins the rights on Argo CD's kinds with `{DEFINITIONS_COMMAND}`"
    if options.all_kinds and body["kind"] == "Role":
        return "; --all-kinds is for someone who has every right in these namespaces"
    return ""


async def _find(session: Session, body: Json) -> Json | None:
    try:
        return await session.client.find(path_of(body))
    except ApiError as error:
        advice = advice_for(error, body, Options(session.namespace))
        raise TiphysError(f"cannot tell whether the {ResourceKey.of(body)} exists: {error}{advice}") from None


async def _require_definitions(session: Session) -> None:
    """By discovery, which is open to those who may not read CRDs."""
    await session.discovery.refresh()
    if absent := [definition_name(served) for served in DEFINED if served.kind not in session.discovery.served]:
        raise TiphysError(
            f"--namespaced installs no CRD, and the cluster lacks {', '.join(absent)};"
            f" have a cluster's admin run `{DEFINITIONS_COMMAND}` first"
        )


async def _look_at_workloads(session: Session, survey: Survey) -> None:
    deployments, sets = [await list_unless_forbidden(session, served, session.namespace) for served in _WORKLOADS]
    if deployments is None or sets is None:
        survey.warnings.append("you may not list workloads, so check yourself that Argo CD's controller has stopped")
    if own := next((body for body in deployments or () if body["metadata"]["name"] == NAME), None):
        survey.options = _as_installed(survey.options, own)
    if survey.options.replicas != 0:
        for body in (*(deployments or ()), *(sets or ())):
            _note_rival(body, survey)


def _as_installed(asked: Options, deployment: Json) -> Options:
    containers = maps_at(deployment, "spec", "template", "spec", "containers")
    container = next((one for one in containers if one["name"] == NAME), {})
    return replace(
        asked,
        image=asked.image or container.get("image"),
        replicas=dig(deployment, "spec", "replicas") if asked.replicas is None else asked.replicas,
        plaintext="--plaintext" in container.get("args", ()) if asked.plaintext is None else asked.plaintext,
    )


def _note_rival(body: Json, survey: Survey) -> None:
    key, component = ResourceKey.of(body), dig(body, "metadata", "labels", "app.kubernetes.io/component")
    subject = next((what for name, what in _ARGO_CONTROLLERS.items() if name == component or name in key.name), None)
    if not subject or not (dig(body, "spec", "replicas") or dig(body, "status", "replicas")):
        return
    text = (
        f"Argo CD's {key} is running, and both would act on the same {subject}; stop it with"
        f" `kubectl --namespace {key.namespace} scale {key.kind.lower()} {key.name} --replicas 0`"
    )
    if subject == "apps":
        survey.obstacles.append(f"{text} and wait for its pods to go, or install Tiphys stopped, with --replicas 0")
    else:
        survey.warnings.append(text)


async def _look_at_own_cluster(session: Session, survey: Survey) -> None:
    """Someone else's Secret for this cluster is left alone. Ours only gains namespaces, as no Role is ever deleted."""
    options = survey.options
    secrets = await list_unless_forbidden(session, SECRETS, options.namespace, labelSelector=CLUSTER_SELECTOR)
    own = next(cluster for cluster in Clusters(map(Cluster.parse, secrets or ())).all() if cluster.is_own)
    if not own.secret:
        return
    listed = f"the Secret {own.secret} confines apps to the namespaces {', '.join(own.namespaces)}"
    if not options.namespaced:
        survey.warnings += [f"{listed}; remove its key namespaces to deploy anywhere"] if own.namespaces else []
        return
    ours = ResourceKey("", "Secret", options.namespace, OWN_CLUSTER_SECRET)
    at = list(map(ResourceKey.of, survey.wanted)).index(ours)
    lacking = sorted(set(options.namespaces) - set(own.namespaces))
    if lacking and own.namespaces and own.secret == OWN_CLUSTER_SECRET:
        survey.wanted[at] = own_cluster_secret(options.namespace, [*own.namespaces, *lacking], own.name)
        return
    del survey.wanted[at]
    survey.kept.append(ours._replace(name=own.secret))
    if lacking:
        survey.warnings.append(
            f"the Secret {own.secret} describes this cluster and is left as it is;"
            f" add {','.join(lacking)} to its key namespaces"
        )


async def _look_for_cluster_wide_rights(session: Session, survey: Survey) -> None:
    name = survey.options.deployer
    if await list_unless_forbidden(session, _CLUSTER_BINDINGS, "", fieldSelector=f"metadata.name={name}"):
        survey.warnings.append(
            "an earlier installation's rights on the whole cluster remain; remove them with"
            f" `kubectl delete clusterrolebinding,clusterrole {name}`"
        )
