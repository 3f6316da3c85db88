"""The checks that every `Warehouse` must pass. Each file has one class of them."""

from kapso_cost.testing.conformance.folders import FolderChecks
from kapso_cost.testing.conformance.methods import MethodChecks
from kapso_cost.testing.conformance.same_results import SameResultsChecks
from kapso_cost.testing.conformance.scripts import ScriptChecks


class WarehouseSuite(MethodChecks, ScriptChecks, FolderChecks, SameResultsChecks):
    """The conformance suite, for pytest. Subclass it, and add a fixture named `warehouse`.

    That fixture gives a `Warehouse` whose default schema holds what the statements in `SETUP`
    create, with statistics. The checks write only scratch tables. One that needs what the
    warehouse's `Traits` do not declare is a strict expected failure.
    """

    SETUP = (
        "CREATE TABLE little AS "
        + " UNION ALL ".join(f"SELECT {n} AS n, {n % 2} AS kind" for n in range(10)),
        "CREATE TABLE big AS SELECT a.n + 10 * b.n + 100 * c.n + 1000 * d.n AS n, a.n AS kind "
        "FROM little a CROSS JOIN little b CROSS JOIN little c CROSS JOIN little d",
        "CREATE TABLE sink AS SELECT n, kind FROM little WHERE n < 0",
        "CREATE VIEW lower_view AS SELECT n, kind FROM little",
        "CREATE VIEW upper_view AS SELECT n, kind FROM lower_view",
    )
