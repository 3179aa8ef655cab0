"""Images that cannot be pulled."""

import re

from tiphys.engine.explain.cause import HERE, Cause, Container
from tiphys.engine.explain.phrases import block, lines, listed
from tiphys.engine.explain.questions import Lookup
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.model.objects import ResourceKey, dig, maps_at

PULL_REASONS = (
    *("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError"),
    *("RegistryUnavailable", "SignatureValidationFailed"),
)
_REFUSED = re.compile(
    r"\b40[13]\b|unauthorized|authentication required|denied|no basic auth|authorization failed|forbidden",
    re.IGNORECASE,
)
_OTHER_TROUBLE = (
    (
        r"no match for platform|no matching manifest",
        "it has no build for the node's platform",
        "Publish it for that platform.",
    ),
    (
        r"\b429\b|toomanyrequests|rate limit",
        "the registry limits the rate of pulls",
        "Log in with a pull secret, or use a mirror.",
    ),
    (
        r"x509|certificate|HTTP response to HTTPS",
        "the node does not trust the registry's TLS",
        "Mend the certificate, or have the nodes trust it.",
    ),
    (
        r"no such host|dial tcp|i/o timeout|connection refused|deadline exceeded",
        "the registry cannot be reached",
        f"Check the registry's name {HERE}, and that the nodes can reach it.",
    ),
    (
        r"not ?found|manifest unknown|name unknown",
        "the registry has no such tag",
        f"Push that tag, or correct the image {HERE}.",
    ),
    (r"invalid reference|InvalidImageName", "that is not a valid image name", f"Correct the image {HERE}."),
    (r"pull policy of Never", "it is not on the node, and imagePullPolicy is Never", f"Change imagePullPolicy {HERE}."),
)


def image_cause(snapshot: Snapshot, container: Container) -> Cause:
    """In back-off, the status may say no more than that; the reason is then in an event."""
    image, waiting = str(container.spec.get("image")), dig(container.status, "state", "waiting")
    said = container.said("Failed", "Failed to pull image") or str(waiting.get("message") or waiting["reason"])
    plain = f"{waiting['reason']} {said} {waiting.get('message')}".replace(image, "")
    plain = re.sub(r'https?://\S+|"[^"\s]*"', "", plain)  # names and addresses can hold any of the words
    known = (trouble for pattern, *trouble in _OTHER_TROUBLE if re.search(pattern, plain, re.IGNORECASE))
    why, fix = next(known, ("", f"Check the image {HERE}, and the registry."))
    absent = _absent_secrets(snapshot, container)
    if (_REFUSED.search(plain) and "rate" not in why) or (absent and not why):
        why, fix = _about_credentials(container, image, absent)
    evidence = (said, f"The pull secret {listed(absent)} does not exist." if absent else "")
    problem = f"{container.title} cannot pull {image}" + (f": {why}" if why else "")
    return Cause("ImagePull", problem, evidence, fix, container.path("image"))


def _pull_secrets(container: Container) -> list[str]:
    return [str(secret["name"]) for secret in maps_at(container.pod, "spec", "imagePullSecrets") if secret.get("name")]


def _absent_secrets(snapshot: Snapshot, container: Container) -> list[str]:
    namespace, told = container.pod["metadata"]["namespace"], container.said("FailedToRetrieveImagePullSecret")
    found = {
        name: snapshot.ask(Lookup(ResourceKey("", "Secret", namespace, name))) for name in _pull_secrets(container)
    }
    return [name for name, body in found.items() if body == {} or (body is None and name in told)]


def _about_credentials(container: Container, image: str, absent: list[str]) -> tuple[str, str]:
    names, host = _pull_secrets(container), image.partition("/")[0]
    server = host if "/" in image and re.fullmatch(r"[\w-]+[.:][\w.:-]+", host) else "REGISTRY"
    name = next(iter(absent or names), "pull-secret")
    create = block(
        f"kubectl -n {container.pod['metadata']['namespace']} create secret docker-registry {name}"
        f" --docker-server={server} --docker-username=USER --docker-password=TOKEN"
        + ("" if absent or not names else " --dry-run=client -o yaml | kubectl apply -f -")
    )
    if absent:
        return f"its pull secret {listed(absent)} is missing", lines("Create it:", create)
    if names:
        return f"the registry refuses the credentials in {listed(names)}", lines("Renew them:", create)
    fix = lines(f"If the image's name is right, create a pull secret, and name it in imagePullSecrets {HERE}:", create)
    return "the registry wants credentials, and the pod has no pull secret", fix
