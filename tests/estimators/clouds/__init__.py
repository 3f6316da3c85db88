"""BigQuery and Snowflake on the loopback interface, for their real clients to talk to.

Each records what it is sent, and answers from a DuckDB in memory. It starts with `events`, of a
TiB, and `users`, of a GiB, in shop.sales. A test adds to those in the platform's own SQL:

    server.execute("CREATE TABLE sales.visits CLUSTER BY (id) AS SELECT 1 AS id", size=GIB)
"""

from clouds.bigquery import BigQueryServer
from clouds.server import PASSWORD, serving
from clouds.snowflake import SnowflakeServer
from clouds.store import GIB, MIB, TIB

__all__ = ["GIB", "MIB", "PASSWORD", "TIB", "BigQueryServer", "SnowflakeServer", "serving"]
