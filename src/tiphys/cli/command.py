"""Commands that take flags as the argocd client does."""

import functools

import click

_TRUE, _FALSE = ("true", "t", "1"), ("false", "f", "0")


class _GoStyleCommand(click.Command):
    """Scripts written for argocd say `--cascade=false` where click expects `--no-cascade`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = {name: option for option in self.params if getattr(option, "is_flag", False) for name in option.opts}
        translated = []
        for argument in args:
            name, _, value = argument.partition("=")
            if name in switches and value.lower() in _TRUE + _FALSE:
                translated += [name] if value.lower() in _TRUE else switches[name].secondary_opts[:1]
            else:
                translated.append(argument)
        return super().parse_args(ctx, translated)


command = functools.partial(click.command, cls=_GoStyleCommand)


def split_pair(text: str, flag: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise click.BadParameter(f"{key!r} must be written as KEY=VALUE", param_hint=flag)
    return key, value


def duration(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    """A callback that checks an option."""
    from tiphys.model.times import parse_duration

    try:
        if text is not None:
            parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return text
