"""Go templates with the functions that Argo CD offers: sprig's and a few more. Owns gotpl."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from gotpl import ExecutionBudget, MissingKeyMode, SandboxPolicy, Template, TemplateError
from gotpl.funcs.sprig import text_func_map

from tiphys.model import limits
from tiphys.model.app_set_names import normalize, slugify
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.model.packed import pack, unpack
from tiphys.model.yaml_scalars import as_json_number
from tiphys.model.yaml_text import YamlParser, to_yaml

_WITHHELD = ("env", "expandenv", "getHostByName")
_MISSING_KEY: dict[str, MissingKeyMode] = {
    "missingkey=default": "default",
    "missingkey=invalid": "default",
    "missingkey=zero": "default",  # the zero value in a map of anything prints as a missing one does
    "missingkey=error": "error",
}
# The worker's limit on processor time bounds loops and calls.
_BUDGET = ExecutionBudget(max_output_chars=4 * limits.MIB, max_template_depth=100)
_PLACE = re.compile(r'^template: ?(?:template:)?(\d+):\d+: (?:executing "[^"]*": )?')


def run(templates: list[str], data: Json, options: Sequence[str] = (), each: list[Json] | None = None) -> list[str]:
    """The text of each template. With `each`, all of them again for every item, which is laid over `data`."""
    missing_key = _missing_key(options)
    scopes = [data] if each is None else [data | item for item in each]
    return [_render(template, scope, missing_key) for scope in scopes for template in templates]


def _missing_key(options: Sequence[str]) -> MissingKeyMode:
    if unknown := [option for option in options if option not in _MISSING_KEY]:
        raise ValueError(f"{unknown[0]!r} is not a template option; there are {', '.join(_MISSING_KEY)}")
    return _MISSING_KEY[options[-1]] if options else "default"


def _render(source: str, data: Json, missing_key: MissingKeyMode) -> str:
    if "{{" not in source:
        return source
    try:
        return _compile(source, missing_key).render(data).encode(errors="replace").decode()
    except (TemplateError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        place, lines = _PLACE.match(str(error)), source.split("\n")
        line = min(int(place[1]), len(lines)) if place else 1
        where = f"line {line} of the template, " if len(lines) > 1 else "the template "
        problem = _PLACE.sub("", str(error))
        raise ValueError(f"in {where}`{limits.shorten(lines[line - 1].strip(), 200)}`: {problem}") from None


@lru_cache(maxsize=1024)
def _compile(source: str, missing_key: MissingKeyMode) -> Template:
    base = _base()
    return Template(source, functions=base.functions, sandbox=base.sandbox, missing_key=missing_key)


@cache
def _base() -> Template:
    """Holds the functions in their prepared form, which is most of the cost of compiling."""
    functions: dict[str, Callable[..., object]] = {
        name: function for name, function in text_func_map().items() if name not in _WITHHELD
    }
    functions |= {
        "normalize": normalize,
        "slugify": _slugify,
        "toYaml": _to_yaml,
        "fromYaml": lambda text: _from_yaml(text, dict),
        "fromYamlArray": lambda text: _from_yaml(text, list),
    }
    # Without a policy, a template can call any Python method. These are the fields and methods of `semver`.
    sandbox = SandboxPolicy.strict(
        allow_functions=functions,
        allow_attributes=("Major", "Minor", "Patch"),
        allow_methods=("Prerelease", "Metadata", "Original", "Compare"),
        default_budget=_BUDGET,
    )
    return Template("", functions=functions, sandbox=sandbox)


def _slugify(*arguments: Any) -> str:
    """`slugify [LENGTH [WHOLE_WORDS]] NAME`"""
    *settings, name = arguments
    if [*map(type, settings)] != [int, bool][: len(settings)] or not isinstance(name, str):
        raise ValueError("slugify takes an optional length, an optional true or false, and a name")
    return slugify(name, *settings)


def _to_yaml(value: Any) -> str:
    try:
        plain = unpack(pack(value))
    except TypeError:
        raise ValueError("this value cannot be written as YAML") from None
    return to_yaml(_whole_numbers(plain)).removesuffix("...\n").removesuffix("\n")


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return as_json_number(value) if isinstance(value, float) else value


def _from_yaml(text: str, expected: type) -> Any:
    try:
        value, _ = YamlParser("").parse(text, 1)
    except TiphysError as error:
        raise ValueError(str(error).lstrip(":0123456789 ")) from None
    if value is not None and not isinstance(value, expected):
        raise ValueError(f"the YAML is not a {'map' if expected is dict else 'list'}")
    return unpack(pack(value or expected()))  # aliases share their value, and `set` changes in place
