"""The options of a campaign's last run, as stored for `--resume` to recall."""

from pydantic import BaseModel, ConfigDict

from kapso_cost.contract.values import Amount


class RunOptions(BaseModel):
    """The options that may change between runs, under the names of `run`'s parameters.

    `config` and `import_from` are relative to the repository, so that it can be moved.
    """

    model_config = ConfigDict(frozen=True)

    config: str | None = None
    mode: str | None = None
    import_from: str | None = None
    builder: str | None = None
    iteration_evaluator: str | None = None
    lanes: int = 1
    deadline: Amount | None = None
    timeout: Amount | None = None
    memory_limit: int | None = None
    confine: bool = False
    writable: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    max_commit_size: int | None = None
    keep_going: bool = False
    max_failures: int | None = None
    patience: int | None = None
    skip_duplicates: bool = False
    stop_overruns: bool = False
    # The parameters that a command line gave, not a settings file. None, from Python, is all.
    typed: tuple[str, ...] | None = None
