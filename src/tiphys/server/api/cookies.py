"""Cookies that scripts cannot read and that other sites cannot post with."""

from tiphys.server.api.endpoint import Call

SESSION_COOKIE = "argocd.token"


def cookies_of(call: Call) -> dict[str, str]:
    pairs = (part.strip().partition("=") for part in call.headers.get("cookie", "").split(";"))
    return {name: value for name, _, value in pairs}


def set_cookie(call: Call, name: str, value: str, seconds: int | None = None) -> None:
    """With no `seconds` it lasts until the browser closes."""
    is_secure = call.is_tls or call.headers.get("x-forwarded-proto") == "https"
    flags = ["Path=/", "HttpOnly", "SameSite=Lax", *(["Secure"] if is_secure else [])]
    flags += [] if seconds is None else [f"Max-Age={seconds}"]
    call.reply_headers.append(("set-cookie", "; ".join([f"{name}={value}", *flags])))


def set_session(call: Call, token: str) -> None:
    set_cookie(call, SESSION_COOKIE, token)


def clear_session(call: Call) -> None:
    set_cookie(call, SESSION_COOKIE, "", 0)
