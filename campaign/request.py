"""What a campaign is asked to do, checked before anything is spawned or written."""

import dataclasses
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from kapso_cost.admission import CostPolicy
from kapso_cost.admission.policy import Mode, policy_of
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.model.options import CampaignOptions
from kapso_cost.campaign.store.checkpoint import StoredOptions
from kapso_cost.contract.context import NodeFields
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.proof import Terms
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Number, explain, non_negative, require_non_negative
from kapso_cost.engine.options import Options, require_count, require_limit
from kapso_cost.runner.loading import name_of

DEFAULT_DEADLINE = 3600.0
# A caller may pass None for off.
_SWITCHES = (
    "keep_going",
    "skip_duplicates",
    "skip_over_budget",
    "stop_overruns",
    "verify",
    "show_rows",
)


def _variable(value: object) -> str:
    # YAML loses how a float or a boolean was written: 3.10 becomes 3.1, and `on` becomes True.
    if type(value) not in (str, int) or "\0" in str(value):
        raise ValueError(f"must be text, not {brief(value)}; put it in quotes")
    return str(value)


_Name = Annotated[str, Field(pattern=r"^[^=\x00]+$")]
_Variables = dict[_Name, Annotated[str, BeforeValidator(_variable)]]


class Params(BaseModel):
    """What we read of Kapso's `search_strategy.params`, beside `cost`."""

    model_config = ConfigDict(frozen=True)

    parent_policy: Literal["best", "baseline"] = "best"
    implementation_timeout: Annotated[Number, Field(gt=0)] = DEFAULT_DEADLINE
    env_strip: list[str] = []
    session_env_defaults: _Variables = {}
    expansion_lane_env: list[_Variables] = []

    def environment(self, inherited: Mapping[str, str], lane: int) -> dict[str, str]:
        kept = {name: value for name, value in inherited.items() if name not in self.env_strip}
        own = self.expansion_lane_env[lane] if lane < len(self.expansion_lane_env) else {}
        return {**self.session_env_defaults, **kept, **own}


def _read_config(
    config: str | os.PathLike[str] | CostPolicy, mode: str | None
) -> tuple[CostPolicy, Params]:
    if isinstance(config, CostPolicy):
        _warn_if_off(config, "the cost policy")
        return config, Params()
    try:
        settings = Mode(Path(config).read_bytes(), mode)
        params = settings.section("search_strategy.params")
        params["session_env_defaults"] = settings.section(
            "search_strategy.params.session_env_defaults"
        )
        given = {key: value for key, value in params.items() if value is not None}
        policy, checked = policy_of(settings), Params.model_validate(given)
    except OSError as error:
        raise ConfigError(f"cannot read {config}: {error.strerror}") from None
    except ValidationError as error:
        raise ConfigError(f"{config}: {explain(error, 'search_strategy.params.')}") from None
    except ConfigError as error:
        raise ConfigError(f"{config}: {error}") from None
    _warn_if_off(policy, str(config))
    return policy, checked


def _warn_if_off(policy: CostPolicy, name: str) -> None:
    has_limit = (policy.cap_per_candidate, policy.campaign_budget) != (None, None)
    is_forgotten = policy.estimator and "enabled" not in policy.model_fields_set
    if not policy.enabled and (has_limit or is_forgotten):
        warnings.warn(f"{name} lacks `enabled: true`, so no limit applies", stacklevel=1)


@dataclass(frozen=True, kw_only=True)
class Request(CampaignOptions):
    """The options once they are checked, with the config file read."""

    import_from: str | None = None  # the command's current folder, which has the user's functions
    typed: tuple[str, ...] | None = None  # see `StoredOptions`
    policy: CostPolicy = field(init=False)
    params: Params = field(init=False)
    estimating: Options = field(init=False)

    def __post_init__(self) -> None:
        policy, params = _read_config(self.config, self.mode)
        estimating = Options(
            timeout=self.timeout,
            memory_limit=self.memory_limit,
            writable=self.writable,
            import_from=self.import_from,
        )
        vars(self).update(policy=policy, params=params, estimating=estimating)
        vars(self).update({name: bool(getattr(self, name)) for name in _SWITCHES})
        self._check()

    def _check(self) -> None:
        for name, given in (("refs", self.refs), ("link", self.link), ("accept", self.accept)):
            if isinstance(given, str | os.PathLike):
                raise TypeError(f"{name} must be a list; write [{given!r}]")
        if not isinstance(self.goal, str) or not isinstance(self.maximize, bool):
            raise TypeError("goal must be text, and maximize True or False")
        if not self.refs and self.builder is None and not self.resume:
            raise ValueError("give refs or a builder, for the candidates")
        is_only_finishing = self.resume and self.iterations is None
        if (self.builder is None) != (self.iterations is None) and not is_only_finishing:
            raise ValueError("a builder and a number of iterations go together")
        if self.raise_limits and not self.resume:
            raise ValueError("limits can only be raised on resume")
        for name, command in (("builder", self.builder), ("evaluator", self.evaluator)):
            if command is not None and not (isinstance(command, str) and command.strip()):
                raise ValueError(f"the {name} must be a shell command, not {brief(command)}")
        for name in ("iterations", "max_failures", "patience", "max_commit_size"):
            if (number := getattr(self, name)) is not None:
                require_count(name, number, least=1)
        if self.verify:
            self._require_verifiable()
        elif self.accept or self.append_only:
            raise ValueError("accept and append_only are for a campaign that verifies")
        require_count("lanes", self.lanes, least=1)
        require_limit("deadline", self.deadline)
        if self.cost_per_hour is not None:
            require_non_negative("cost_per_hour", self.cost_per_hour)

    def terms(self, cap: float | None, price: float | None = None) -> Terms:
        return Terms(
            cap=cap,
            price=price,
            seconds=self.seconds,
            show_rows=self.show_rows,
            accept=tuple(self.accept),
            append_only=self.append_only,
        )

    def _require_verifiable(self) -> None:
        policy = self.policy
        self.terms(None)  # validates `accept` and `append_only`
        if not policy.enabled or (policy.cap_per_candidate, policy.campaign_budget) == (None, None):
            raise ValueError(
                "verifying runs queries, so the cost policy must be enabled, with a "
                "cap_per_candidate or a campaign_budget"
            )
        rivals = {"an evaluator": self.evaluator, "a judge": self.judge}
        if given := [name for name, value in rivals.items() if value is not None]:
            raise ValueError(f"verifying scores each candidate itself, so leave out {given[0]}")
        if not self.maximize or self.cost_per_hour is not None:
            raise ValueError("verifying can neither minimize its score nor be charged by the hour")

    @property
    def seconds(self) -> float:
        """The time limit of each build, evaluation and judgement."""
        return self.deadline or self.params.implementation_timeout

    @property
    def hourly_rate(self) -> float | None:
        """The cost of an hour's run. None with cost disabled."""
        is_paid_by_time = self.policy.enabled and self.cost_per_hour is not None
        return non_negative(self.cost_per_hour) if is_paid_by_time else None

    def to_store(self, repository: Path) -> StoredOptions:
        def relative(path: str | os.PathLike[str] | None) -> str | None:
            return os.path.relpath(path, repository) if path else None

        converted: dict[str, Any] = {
            "config": None if isinstance(self.config, CostPolicy) else relative(self.config),
            "import_from": relative(self.import_from),
            "iteration_evaluator": self.iteration_evaluator and name_of(self.iteration_evaluator),
            "link": [os.fspath(path) for path in self.link],
            "memory_limit": self.memory_limit and math.ceil(self.memory_limit),
            "confine": self.writable is not None,
            "writable": self.estimating.writable or (),
        }
        return StoredOptions(**vars(self) | converted)  # pydantic drops the other fields

    def options_for(self, node: Node) -> Options:
        """The options for calling one of the user's functions about a node."""
        fields = NodeFields(node.model_dump())
        return dataclasses.replace(
            self.estimating, iteration=node.iteration, goal=self.goal, node=fields
        )
