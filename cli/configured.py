"""A command that takes its defaults from the repository's settings file."""

import os
from typing import Any, cast

import click
from click.core import ParameterSource

from kapso_cost.cli.settings import FILE, PATHS, Settings, key_of, root


class Configured(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for param in self.params:  # or the command line could not undo a switch in the file
            if isinstance(param, click.Option) and param.is_bool_flag:
                param.secondary_opts = [f"--no-{key_of(param)}"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = settings = Settings.find(root())
        if settings:
            # Every table is checked, so that a typing error shows before the day it matters.
            group = cast(click.Group, ctx.find_root().command)
            for name in settings.tables():
                settings.defaults(cast(click.Command, group.get_command(ctx, name)))
            ctx.default_map = settings.defaults(self)
            settings.policy()
        try:
            return super().parse_args(ctx, args)
        except click.MissingParameter as error:
            remedy = f"Give it here or in {FILE}, which `kapso-cost init` writes."
            raise click.MissingParameter(remedy, ctx, error.param) from None

    def invoke(self, ctx: click.Context) -> object:
        settings: Settings | None = ctx.obj
        if settings is None:
            return super().invoke(ctx)
        if _uses_the_projects_estimator(ctx) and os.getcwd() != str(settings.path.parent):
            # Its module, and the files that it names, are found from the top of the working copy.
            ctx.params |= {n: os.path.abspath(ctx.params[n]) for n in PATHS if ctx.params.get(n)}
            os.chdir(settings.path.parent)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # values that are each right may be wrong together
            keys = [key_of(param) for param in self.params if _is_from_file(ctx, param)]
            origin = f" ({settings.path} sets {', '.join(keys)})" if keys else ""
            raise click.UsageError(error.format_message() + origin, ctx) from None


def _is_from_file(ctx: click.Context, param: click.Parameter) -> bool:
    return ctx.get_parameter_source(str(param.name)) is ParameterSource.DEFAULT_MAP


def _uses_the_projects_estimator(ctx: click.Context) -> bool:
    """Whether the estimator, or the config that names one, is the one in the settings."""
    settings = ctx.default_map or {}
    if "config" in ctx.params and ctx.params["config"] is None:
        return "cost" in ctx.obj.values
    if "config" in settings:
        return bool(os.path.abspath(ctx.params["config"]) == settings["config"])
    return "estimator" in settings and ctx.params["estimator"] == settings["estimator"]
