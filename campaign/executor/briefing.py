"""What a builder must be told about this machine, to read the history and price its edit."""

import os
import shlex
import sys
from pathlib import Path

from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.views.brief import Briefing
from kapso_cost.engine.options import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT
from kapso_cost.runner.client import absolute_sys_path


def briefing_for(request: Request, folder: Path, setup: Setup, links: Links) -> Briefing:
    script = Path(sys.executable).with_name("kapso-cost")  # a builder's PATH may lack it
    program = str(script) if script.exists() else script.name
    return Briefing(
        program=program,
        pricing=_pricing_command(program, request),
        baseline_estimate=setup.baseline_estimate,
        folder=folder.parent,
        options=request,
        links=links.paths,
    )


def _pricing_command(program: str, request: Request) -> str | None:
    """A `try` of the caller's working copy, which imports and limits the estimator as we do."""
    policy, options = request.policy, request.estimating
    if not (policy.enabled and policy.estimator):
        return None
    words = [program, "try", policy.estimator, "--uncommitted"]
    if options.timeout != DEFAULT_TIMEOUT:
        words.append(f"--timeout={options.timeout or 'none'}")
    if options.memory_limit != DEFAULT_MEMORY_LIMIT:
        words.append(f"--memory={options.memory_limit or 'none'}")
    if options.writable is not None:
        words += ["--confine", *(f"--writable={path}" for path in options.writable)]
    if not options.import_from:  # a Python caller's estimator is on its own `sys.path`
        installed = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
        own = (entry for entry in absolute_sys_path() if not entry.startswith(installed))
        words = ["env", f"PYTHONPATH={os.pathsep.join(own)}", *words]
    return f'cd {shlex.quote(os.getcwd())} && {shlex.join(words)} --repo "$OLDPWD"'
