"""What `dbt run` or `dbt build` would cost at a ref, on a warehouse that another ref built."""

from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.estimators.base import ReadyMade
from kapso_cost.estimators.dbt.options import DbtOptions
from kapso_cost.estimators.dbt.pricer import Pricer
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.versions import require_dbt


@dataclass(frozen=True)
class Dbt(DbtOptions, ReadyMade):
    """What `dbt run` or `dbt build` would cost, node by node. Nothing is built.

    dbt runs with no connection, and each statement that it would send is priced by `engine`, or
    else on dbt's own target. The warehouse is taken to hold the relations of the ref `built_from`.
    A macro's queries over data are run while their prices add up to no more than `query_limit`.
    `project_dir` is from the repository's root. The profile and the packages are the caller's.
    With no engine, `unit` gives the default unit another name, and `weighted` is DuckDB's.

    `history` is a run_results.json of the caller's, a folder of them or a glob. A node then costs
    the seconds that it really took, scaled by its plans if it has changed. `cost_per_hour` turns
    those into `unit`. On BigQuery it is for a slot, and without it the dry run's price stays.
    """

    def _estimate(self, root: Path) -> CostEstimate:
        require_dbt()
        with DbtRefs(self, root.resolve()) as refs:
            return Pricer(self, refs).estimate(refs.candidate)
