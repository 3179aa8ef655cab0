"""Which replica has which app."""

import hashlib
from collections.abc import Mapping

Members = tuple[str, ...]


def winner(members: Members, name: str) -> str:
    """Rendezvous hashing: when a member comes or goes, only its own apps move."""
    if len(members) == 1:
        return members[0]
    return max(members, key=lambda member: hashlib.sha1(f"{member} {name}".encode()).digest(), default="")


def may_begin(member: str, claims: Mapping[str, Members], name: str) -> bool:
    """`claims` has, for each lease, the members that its holder last took into account.

    A replica claims what it wins among those, and withdraws a claim only once it has stopped acting on it. So of two
    that claim one app, the later sees the claim of the earlier, and waits.
    """
    claimants = [holder for holder, members in claims.items() if winner(members, name) == holder]
    return claimants == [member] and winner(tuple(claims), name) == member
