"""A command that takes its defaults from the repository's settings file."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import click
from click.core import ParameterSource

from kapso_cost.cli.params import stack
from kapso_cost.cli.settings import FILE, PATHS, Settings, key_of, root
from kapso_cost.worktree.repository import Repository


class Configured(click.Command):
    """A command whose switches each have a `--no-` form, and whose help may have groups."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.groups: dict[str, list[click.Parameter]] = {}
        _add_negations(self.params)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = [param for members in self.groups.values() for param in members]
        rest: list[click.Parameter] = [
            p for p in self.get_params(ctx) if isinstance(p, click.Option) and p not in listed
        ]
        for title, members in {**self.groups, "Other" if listed else "Options": rest}.items():
            with formatter.section(title):
                formatter.write_dl([row for each in members if (row := each.get_help_record(ctx))])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = settings = _find_settings()
        if settings:
            # Check every table, so that a typo is reported now and not when that command is first
            # used.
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
        except click.UsageError as error:  # the conflict may come from the settings file
            keys = [key_of(param) for param in self.params if is_from_file(str(param.name))]
            origin = f" ({settings.path} sets {', '.join(keys)})" if keys else ""
            raise click.UsageError(error.format_message() + origin, ctx) from None


def _find_settings() -> Settings | None:
    """The working copy's settings. A builder gets the user's, and so the user's estimator."""
    here, building = root(), os.environ.get("KAPSO_BUILDER_WORKTREE")
    if building and os.path.realpath(building) == str(here):
        original = Repository.open(here).original
        return Settings.find(original.folder) or Settings.find(here)
    return Settings.find(here)


def grouped(
    groups: Mapping[str, Sequence[Callable[[Any], Any]]],
) -> Callable[[Configured], Configured]:
    """Give a command the options of each group, under that group's title in its help."""

    def decorate(command: Configured) -> Configured:
        for title, options in groups.items():
            holder = click.command()(stack(*options)(lambda: None))
            command.groups[title] = holder.params
            command.params += holder.params
        _add_negations(command.params)
        return command

    return decorate


def _add_negations(params: Sequence[click.Parameter]) -> None:
    """Add each switch's `--no-` form, so that the command line can undo one in the file."""
    for param in params:
        if isinstance(param, click.Option) and param.is_bool_flag:
            param.secondary_opts = [f"--no-{key_of(param)}"]


def is_from_file(name: str) -> bool:
    """Whether the running command got this parameter from the settings file."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.DEFAULT_MAP


def _uses_the_projects_estimator(ctx: click.Context) -> bool:
    """Whether the estimator, or the config that names one, is the one in the settings."""
    settings = ctx.default_map or {}
    if "config" in ctx.params and ctx.params["config"] is None:
        return "cost" in ctx.obj.values
    if "config" in settings:
        return bool(os.path.abspath(ctx.params["config"]) == settings["config"])
    return "estimator" in settings and ctx.params["estimator"] == settings["estimator"]
