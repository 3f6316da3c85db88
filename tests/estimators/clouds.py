"""BigQuery and Snowflake on the loopback interface, for their real clients to talk to.

Each records what it is sent, rejects a table or column that it lacks, and says that a query reads
the whole of each table that it names. The replies follow:

    https://cloud.google.com/bigquery/docs/reference/rest/v2/Job
    https://docs.snowflake.com/en/sql-reference/sql/explain
"""

import contextlib
import functools
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MIB, GIB, TIB = 2**20, 2**30, 2**40
PASSWORD = "hunter2"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        path = self.path.partition("?")[0]
        status, reply = self.server.answer(path, json.loads(body or "{}"), self.headers)
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *args):
        pass


class Warehouse(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tables = {"events": (TIB, ["id", "day"]), "users": (GIB, ["id"])}
        self.statements = []
        self.on_statement = lambda: None

    def sizes(self, sql):
        """Of the tables that it reads. Raises KeyError for a table, and ValueError for the rest."""
        import sqlglot
        from sqlglot.optimizer.qualify import qualify

        self.on_statement()
        try:
            tree = sqlglot.parse(sql, self.dialect)[-1]
            ctes = {cte.alias for cte in tree.find_all(sqlglot.exp.CTE)}
            tables = [table for table in tree.find_all(sqlglot.exp.Table) if table.name not in ctes]
            sizes = {table.name: self.tables[table.name.lower()][0] for table in tables}
            for table in tables:
                table.set("db", None)
                table.set("catalog", None)
            schema = {name: dict.fromkeys(names, "int") for name, (_, names) in self.tables.items()}
            qualify(tree, self.dialect, schema=schema)
        except sqlglot.errors.SqlglotError as error:
            raise ValueError(str(error)) from None
        return sizes


class BigQueryServer(Warehouse):
    dialect = "bigquery"

    def __init__(self):
        super().__init__()
        self.jobs = []
        self.statistics = None  # to send in the place of the usual ones
        self.failures = []  # for the next requests: a status, a reason and a message each

    @property
    def client(self):
        return functools.partial(_bigquery_client, self.server_port)

    def ran(self):
        return [job for job in self.jobs if job.get("configuration", {}).get("dryRun") is not True]

    def answer(self, path, job, headers):
        if "/tables/" in path:
            return self._table(*path.split("/")[-5::2])
        self.jobs.append(job)
        self.statements.append(job.get("configuration", {}).get("query", {}).get("query", path))
        if self.failures:
            return self._error(*self.failures.pop(0))
        try:
            sizes = self.sizes(self.statements[-1])
        except KeyError as missing:
            return self._error(404, "notFound", f"Not found: Table shop:sales.{missing.args[0]}")
        except ValueError as error:
            return self._error(400, "invalidQuery", str(error))
        tables = [{"projectId": "shop", "datasetId": "sales", "tableId": name} for name in sizes]
        figures = {
            "totalBytesProcessed": str(sum(sizes.values())),
            "totalBytesProcessedAccuracy": "PRECISE",
            "totalBytesBilled": "0",
            "referencedTables": tables,
        }
        statistics = {"query": figures} if self.statistics is None else self.statistics
        return 200, job | {"status": {"state": "DONE"}, "statistics": statistics}

    def _table(self, project, dataset, name):
        if name not in self.tables:
            return self._error(404, "notFound", f"Not found: Table {project}:{dataset}.{name}")
        reference = {"projectId": project, "datasetId": dataset, "tableId": name}
        fields = [{"name": column, "type": "INTEGER"} for column in self.tables[name][1]]
        return 200, {"tableReference": reference, "type": "TABLE", "schema": {"fields": fields}}

    def _error(self, status, reason, message):
        errors = [{"domain": "global", "reason": reason, "message": message}]
        return status, {"error": {"code": status, "message": message, "errors": errors}}


def _bigquery_client(port):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    options = {"api_endpoint": f"http://127.0.0.1:{port}"}
    return bigquery.Client("shop", AnonymousCredentials(), client_options=options)


class SnowflakeServer(Warehouse):
    dialect = "snowflake"

    def __init__(self):
        super().__init__()
        self.sessions = []  # the statements of each
        self.closed = 0
        self.plan = None  # to send in the place of the usual one
        self.settings = {
            "account": "shop",
            "user": "tester",
            "password": PASSWORD,
            "host": "127.0.0.1",
            "port": self.server_port,
            "protocol": "http",
        }

    @property
    def connect(self):
        from snowflake.connector import connect

        return functools.partial(connect, **self.settings)

    def ran(self):
        free = ("EXPLAIN USING ", "USE ", "SHOW ")
        return [sql for sql in self.statements if not sql.startswith(free)]

    def answer(self, path, request, headers):
        if path == "/session/v1/login-request":
            return 200, self._log_in(request["data"])
        if path == "/queries/v1/query-request":
            self.statements.append(sql := request["sqlText"])
            self.sessions[int(headers["Authorization"].split('"')[1])].append(sql)
            return 200, self._query(sql)
        self.closed += path == "/session"
        return 200, {"success": True}

    def _log_in(self, login):
        if login["PASSWORD"] != PASSWORD:
            return self._error("390100", "Incorrect username or password was specified.")
        self.sessions.append([])
        data = {
            "token": str(len(self.sessions) - 1),
            "masterToken": "master",
            "sessionId": len(self.sessions),
            "sessionInfo": {"databaseName": "SHOP", "schemaName": "SALES"},
            "parameters": [
                {"name": "CLIENT_TELEMETRY_ENABLED", "value": False},
                {"name": "AUTOCOMMIT", "value": True},
            ],
        }
        return {"success": True, "data": data}

    def _query(self, sql):
        command, _, explained = sql.partition("EXPLAIN USING JSON ")
        try:
            content = "Statement executed successfully." if command else self._explain(explained)
        except KeyError as missing:
            problem = f"Object '{missing.args[0].upper()}' does not exist or not authorized."
            return self._error("002003", f"SQL compilation error:\n{problem}")
        except ValueError as error:
            return self._error("000904", f"SQL compilation error:\n{error}")
        column = {"name": "content", "type": "text", "nullable": False}
        column |= dict.fromkeys(["length", "precision", "scale"])
        data = {"rowtype": [column], "rowset": [[content]], "total": 1, "queryResultFormat": "json"}
        return {"success": True, "data": data}

    def _explain(self, sql):
        def figures(size):
            return {"partitionsTotal": 9, "partitionsAssigned": 9, "bytesAssigned": size}

        sizes = self.sizes(sql)
        scans = [{"operation": "TableScan", "objects": [t], **figures(n)} for t, n in sizes.items()]
        operations = [{"operation": "Result"}, *scans]
        plan = {"GlobalStats": figures(sum(sizes.values())), "Operations": [operations]}
        return json.dumps(self.plan or plan)

    def _error(self, code, message):
        return {"success": False, "code": code, "message": message, "data": {"sqlState": "42000"}}


@contextlib.contextmanager
def serving(server):
    with server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
