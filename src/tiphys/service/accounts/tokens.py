"""Signing and checking JSON Web Tokens. The library is large, and imported only when someone logs in."""

import hashlib
import hmac
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiphys.model.objects import Json
from tiphys.service.errors import Unauthenticated

ISSUER = "argocd"

_MOST_CHARACTERS = 64 * 1024
_SKEW_SECONDS = 60
_OWN_ALGORITHMS = ("HS256", "HS384", "HS512")
_PROVIDER_ALGORITHMS = (*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")
_SIGNATURE_ONLY: Any = {f"verify_{claim}": False for claim in ("exp", "nbf", "iat", "aud", "iss", "sub", "jti")}


class Unverified(NamedTuple):
    issuer: str
    key_id: str


class WrongSignature(Unauthenticated):
    pass


def invalid(reason: str) -> Unauthenticated:
    return Unauthenticated(f"invalid session: {reason}")


def sign(claims: Json, key: bytes) -> str:
    import jwt

    return jwt.encode(claims, key, "HS256")


def issue(key: bytes, subject: str, token_id: str, issued_at: int, seconds: int, **more: str) -> str:
    """With 0 seconds it never expires."""
    claims = {"iss": ISSUER, "sub": subject, "jti": token_id, "iat": issued_at, "nbf": issued_at, **more}
    return sign(claims | ({"exp": issued_at + seconds} if seconds > 0 else {}), key)


def peek(token: str) -> Unverified:
    """Only for choosing the key to verify it with."""
    import jwt

    if len(token) > _MOST_CHARACTERS or not token.isascii():
        raise invalid("the token is malformed")
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError):
        raise invalid("the token is malformed") from None
    return Unverified(str(parts["payload"].get("iss", "")), str(parts["header"].get("kid", "")))


def verify_own(token: str, key: bytes) -> Json:
    return _verify(token, [key], _OWN_ALGORITHMS)


def verify_provided(token: str, keys: Sequence[object]) -> Json:
    """`keys` are from `public_key`."""
    return _verify(token, keys, _PROVIDER_ALGORITHMS)


def public_key(published: Json) -> object | None:
    """None for an entry of a key set that is not a public key for signatures."""
    import jwt

    if published.get("kty") not in ("RSA", "EC", "OKP") or published.get("use", "sig") != "sig":
        return None
    try:
        key: object = jwt.PyJWK(published).key
    except (jwt.PyJWTError, ValueError, TypeError, KeyError):
        return None
    return key


def fingerprint(token: str) -> str:
    """Without the signature, which can be spelled in several ways."""
    return digest(token.rpartition(".")[0])


def digest(text: str, key: bytes = b"") -> str:
    return hmac.new(key, text.encode(errors="replace"), hashlib.sha256).hexdigest()[:32]


def moment(claims: Json, name: str) -> int:
    """0 if it has no such claim."""
    value = claims.get(name, 0)
    if not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise invalid(f"the token's {name} is not a time")
    return int(value)


def _verify(token: str, keys: Sequence[Any], algorithms: Sequence[str]) -> Json:
    import jwt

    for key in keys:
        try:
            claims = jwt.decode(token, key, list(algorithms), _SIGNATURE_ONLY)
        except (jwt.PyJWTError, TypeError, ValueError):  # the last two for a key of another type than the token says
            continue
        if "exp" in claims and moment(claims, "exp") <= time.time():
            raise invalid("the token has expired")
        if moment(claims, "nbf") > time.time() + _SKEW_SECONDS:
            raise invalid("the token is not valid yet")
        return claims
    raise WrongSignature("invalid session: the token's signature is wrong")
