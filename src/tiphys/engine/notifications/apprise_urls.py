"""Argo CD's settings for the other services, as Apprise's URLs."""

from urllib.parse import quote, urlencode, urlsplit

from tiphys.engine.notifications.services import Service
from tiphys.model.objects import without_empty


def apprise_url(service: Service, recipient: str) -> str:
    """Everything from an annotation is quoted, so that it cannot add an option to the URL."""
    to, token, entry = _quoted(recipient), _quoted(service.text("token")), service.entry_for(recipient)
    match service.type:
        case "email":
            return _email(service, recipient)
        case "telegram":
            chat, _, topic = recipient.partition("|")
            return f"tgram://{service.text('token')}/{_quoted(chat)}?{_query(topic=topic, detect='no')}"
        case "mattermost":
            verify = "no" if service.options.get("insecureSkipVerify") else ""
            secure, place = _server(service.text("apiURL"))
            return f"mmost{secure}://{place}/{token}?{_query(mode='bot', to=recipient, verify=verify)}"
        case "rocketchat":
            secure, place = _server(service.text("serverUrl"))
            login = f"{_quoted(service.text('email'))}:{_quoted(service.text('password'))}"
            return f"rocket{secure}://{login}@{place}/{to}?mode=basic"
        case "opsgenie":
            region = "eu" if ".eu." in service.text("apiUrl") else "us"
            return f"opsgenie://{_quoted(entry)}/%23{to}?region={region}&action=new"
        case "pagerdutyv2":  # the Events API takes no API key, but Apprise wants one
            return f"pagerduty://{_quoted(entry)}@unused/tiphys"
        case "pushover":
            return f"pover://{to}@{token}"
        case "webex":
            return f"wxteams://{token}/{to}?mode=bot"
    return entry or service.text("url")  # Apprise reads the addresses of Google Chat and Teams as they are


def _email(service: Service, recipient: str) -> str:
    port, user = service.text("port") or "25", service.text("username")
    login = f"{_quoted(user)}:{_quoted(service.text('password'))}@" if user else ""
    # A password never travels in the clear.
    mode = "ssl" if port == "465" else "starttls" if user or port == "587" else "insecure"
    query = _query(
        mode=mode,
        smtp=service.text("host"),
        to=recipient,
        format="html" if service.options.get("html") else "text",
        verify="no" if service.options.get("insecure_skip_verify") else "",
        **{"from": service.text("from")},
    )
    return f"mailto{'s' * (mode != 'insecure')}://{login}{service.text('host')}:{port}?{query}"


def _server(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return "s" * (parts.scheme == "https"), parts.netloc + parts.path.rstrip("/")


def _query(**values: str) -> str:
    return urlencode(without_empty(values), quote_via=quote)


def _quoted(text: str) -> str:
    return quote(text, safe="")
