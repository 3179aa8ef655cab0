"""Switches for what differs from Argo CD: `tiphys.NAME` in argocd-cm, `tiphys.io/NAME` on an app."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

_WORDS = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class Safeguards:
    preflight: bool = True
    supersede: bool = True
    retry_when_fixed: bool = True
    hold_prunes: bool = True
    hand_over: bool = True
    freeze_random: bool = True
    confirm_delete: bool = True
    strict: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, str], annotations: Mapping[str, str]) -> "Safeguards":
        """The app's word counts over the installation's. One that is neither true nor false counts for nothing."""
        chosen = {name: _WORDS[word] for name, _, word in _given(settings, annotations) if word in _WORDS}
        return cls(**chosen)


def unreadable_switches(settings: Mapping[str, str], annotations: Mapping[str, str]) -> list[str]:
    given = _given(settings, annotations)
    return [f"{key} must be true or false; {word!r} has no effect" for _, key, word in given if word not in _WORDS]


def _given(settings: Mapping[str, str], annotations: Mapping[str, str]) -> list[tuple[str, str, str]]:
    return [
        (name, key, str(values[key]).strip().lower())
        for values, keys in ((settings, _SETTING_KEYS), (annotations, _ANNOTATION_KEYS))
        for name, key in keys.items()
        if key in values
    ]


_SETTING_KEYS, _ANNOTATION_KEYS = (
    {field.name: prefix + field.name.replace("_", "-") for field in fields(Safeguards)}
    for prefix in ("tiphys.", "tiphys.io/")
)
