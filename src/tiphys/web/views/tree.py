"""An app's resources as a graph or a list: filtered, the unwell first, and with crowds that are alike grouped."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tiphys.model.objects import APPLICATION, Json, ResourceKey
from tiphys.service.tree import Node, resource_tree
from tiphys.web.views.current import current_app
from tiphys.web.views.standing import HEALTHS, Standing
from tiphys.web.visit import Visit

_CROWD = 8  # more of one kind are shown as a group
_FOLDED_ABOVE = 40  # nodes; in a larger graph, well child apps start folded


@dataclass
class Branch:
    node: Node
    owner: ResourceKey  # the app that it is a part of
    branches: list["Branch"] = field(default_factory=list)
    groups: list[list["Branch"]] = field(default_factory=list)  # each of one kind and status
    urgency: int = 0  # of the worst in it; 0 if all is well
    is_match: bool = True
    is_folded: bool = False


@dataclass(frozen=True)
class _Wanted:
    text: str
    kind: str
    status: str

    def matches(self, node: Node) -> bool:
        statuses = (node.sync, node.health, "Prune" * node.needs_pruning, "Unwell" * bool(_urgency(node)))
        return (
            self.text.lower() in f"{node.key.kind} {node.key.namespace}/{node.key.name}".lower()
            and self.kind in ("", node.key.kind)
            and (not self.status or self.status in statuses)
        )


async def load(visit: Visit) -> Json:
    app = await current_app(visit)
    nodes = await resource_tree(visit.session, app)
    every = [node for top in nodes for node in top.walk()]
    wanted = _Wanted(visit.text("q"), visit.text("kind"), visit.text("status"))
    is_filtered = bool(wanted.text or wanted.kind or wanted.status)
    standing = Standing(app)
    root = Branch(Node(app.key, standing.sync, standing.health), app.key, _branches(nodes, app.key, wanted))
    rows = sorted(
        (one for one in _walk(root.branches) if one.is_match), key=lambda one: (-_urgency(one.node), one.node.key)
    )
    if not is_filtered:
        _tidy(root, folds=len(every) > _FOLDED_ABOVE)
    kinds = sorted({node.key.kind for node in every} | {wanted.kind} - {""})
    return {"app": app, "root": root, "rows": rows, "total": len(every), "kinds": kinds, "is_filtered": is_filtered}


def _branches(nodes: list[Node], owner: ResourceKey, wanted: _Wanted) -> list[Branch]:
    """What matches, with the way to it."""
    branches = []
    for node in nodes:
        below = _branches(node.children, node.key if node.key.group_kind == APPLICATION else owner, wanted)
        if (is_match := wanted.matches(node)) or below:
            urgency = max([_urgency(node), *(branch.urgency for branch in below)])
            branches.append(Branch(node, owner, below, urgency=urgency, is_match=is_match))
    return sorted(
        branches,
        key=lambda one: (-one.urgency, not one.node.needs_pruning, not one.branches, one.node.key.kind, one.node.key),
    )


def _tidy(branch: Branch, *, folds: bool) -> None:
    for below in branch.branches:
        below.is_folded = folds and not below.urgency and below.node.key.group_kind == APPLICATION
        _tidy(below, folds=folds)
    alike = defaultdict(list)
    for one in filter(_may_be_grouped, branch.branches):
        alike[one.node.key.kind, one.node.sync, one.node.health].append(one)
    branch.groups = [crowd for crowd in alike.values() if len(crowd) > _CROWD]
    grouped = {one.node.key for crowd in branch.groups for one in crowd}
    branch.branches = [one for one in branch.branches if one.node.key not in grouped]


def _may_be_grouped(branch: Branch) -> bool:
    """It is well, or only waits for a sync that will not delete it."""
    node = branch.node
    is_calm = node.health in ("", "Healthy", "Missing") and not any(below.urgency for below in branch.branches)
    return is_calm and not node.needs_pruning and node.key.group_kind != APPLICATION


def _walk(branches: list[Branch]) -> Iterator[Branch]:
    for branch in branches:
        yield branch
        yield from _walk(branch.branches)


def _urgency(node: Node) -> int:
    unhealthy = len(HEALTHS) - 1 - HEALTHS.index(node.health) if node.health in HEALTHS else 0
    return max(unhealthy, node.sync not in ("Synced", ""))
