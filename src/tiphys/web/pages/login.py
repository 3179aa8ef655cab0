"""Logging in."""

from tiphys.model.errors import TiphysError
from tiphys.server.api.accounts import take_refusal
from tiphys.server.api.cookies import set_session
from tiphys.service.accounts.browser import own_page
from tiphys.service.accounts.local import LOGIN, account_names
from tiphys.web.visit import Done, Handler, Redirect, Screen, Visit, WrongFields


async def _page(visit: Visit) -> Screen | Redirect:
    refusal = take_refusal(visit.call)
    if visit.session.caller and visit.call.token:
        return Redirect(_way_back(visit))
    gate = visit.call.gate
    accounts = filter(None, map(gate.store.account, account_names(gate.store.settings)))
    values = {
        "back": _way_back(visit),
        "refusal": refusal,
        "provider": gate.sso_settings(),
        "takes_passwords": any(account.is_enabled and LOGIN in account.capabilities for account in accounts),
    }
    return Screen("login", "Log in", values)


async def _log_in(visit: Visit) -> Done:
    given = {name: visit.form.text(name) for name in ("username", "password")}
    if missing := {name: f"Enter your {name}." for name, value in given.items() if not value}:
        raise WrongFields(missing)
    call = visit.call
    set_session(call, await call.gate.log_in(given["username"].strip(), given["password"], call.peer))
    return Done(location=_way_back(visit))


def _way_back(visit: Visit) -> str:
    try:
        return own_page(visit.text("return_url"), base="")
    except TiphysError:
        return "/"


HANDLERS: dict[str, Handler] = {"GET /login": _page, "POST /login": _log_in}
