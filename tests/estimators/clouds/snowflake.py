"""The replies follow https://docs.snowflake.com/en/sql-reference/sql/explain and the connector."""

import datetime
import functools
import json
import re
import uuid

from clouds.server import PASSWORD, Server
from clouds.store import Denied, Invalid, Missing

_TYPES = {
    "varchar": "text",
    "uuid": "text",
    "double": "real",
    "float": "real",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp_ntz",
    "timestamp with time zone": "timestamp_ltz",
    "list": "array",
    "struct": "object",
}
_EXPLAIN = "EXPLAIN USING JSON "
_SHOW = re.compile(r"""SHOW (OBJECTS|VIEWS) LIKE '(.*)' IN SCHEMA "(.*)"\."(.*)"$""")
_STATISTICS = re.compile(r"GET_QUERY_OPERATOR_STATS\('(.*)'\)")


class SnowflakeServer(Server):
    def __init__(self):
        super().__init__("snowflake", ("SHOP", "SALES"))
        self.sessions = []  # the statements of each
        self.described = []  # the statements that were only compiled, for their columns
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
        self.search_path = "$current, $public"
        self.may_monitor = True  # whether the role has OPERATE or MONITOR on the warehouse
        self.is_slow = False
        self.left_running = []
        self.parameters = []  # of each statement
        self._temporary = []  # each session's tables
        self._homes = []  # each session's database and schema
        self._scanned = {}  # by a query's id

    @property
    def connect(self):
        from snowflake.connector import connect

        return functools.partial(connect, **self.settings)

    def ran(self):
        return [sql for sql in self.statements if not sql.startswith((_EXPLAIN, "USE ", "SHOW "))]

    def answer(self, path, request, headers):
        if path == "/session/v1/login-request":
            return 200, self._log_in(request["data"])
        if path == "/queries/v1/query-request":
            return 200, self._query(request, int(headers["Authorization"].split('"')[1]))
        if path == "/session":
            self.closed += 1
            self.store.end_session(self._temporary[int(headers["Authorization"].split('"')[1])])
        return 200, {"success": True}

    def _log_in(self, login):
        if login["PASSWORD"] != PASSWORD:
            return _error("390100", "Incorrect username or password was specified.")
        self.sessions.append([])
        self._temporary.append(set())
        self._homes.append(self.store.home)
        data = {
            "token": str(len(self.sessions) - 1),
            "masterToken": "master",
            "sessionId": len(self.sessions),
            "sessionInfo": {"databaseName": "SHOP", "schemaName": "SALES"},
            "parameters": [
                {"name": "CLIENT_TELEMETRY_ENABLED", "value": False},
                {"name": "AUTOCOMMIT", "value": True},
                {"name": "TIMEZONE", "value": "UTC"},
            ],
        }
        return {"success": True, "data": data}

    def _query(self, request, session):
        sql, name = request["sqlText"], str(uuid.uuid4())
        try:
            if request.get("describeOnly"):
                self.described.append(sql)
                columns = self.store.compile(sql, self._homes[session]).columns
                data = _table([_column(*each) for each in columns], [])
            else:
                self.statements.append(sql)
                self.parameters.append(request.get("parameters", {}))
                self.sessions[session].append(sql)
                if self.is_slow and not sql.startswith((_EXPLAIN, "SHOW ")):
                    return self._outlast(sql, request.get("parameters", {}))
                data = self._execute(sql, session, name)
        except Missing as missing:
            problem = f"Object '{missing}' does not exist or not authorized."
            return _error("002003", f"SQL compilation error:\n{problem}")
        except Denied as error:
            return _error("003001", f"SQL access control error:\nInsufficient privileges. {error}")
        except Invalid as error:
            return _error("000904", f"SQL compilation error:\n{error}")
        database, schema = self._homes[session]
        data |= {"queryId": name, "finalDatabaseName": database, "finalSchemaName": schema}
        return {"success": True, "data": data}

    def _outlast(self, sql, parameters):
        """Only the server's own limit ends a query whose client has gone."""
        if seconds := parameters.get("STATEMENT_TIMEOUT_IN_SECONDS"):
            return _error("000630", f"Statement reached its timeout of {seconds} second(s).")
        self.left_running.append(sql)
        return _error("000604", "SQL execution canceled")

    def _execute(self, sql, session, name):
        home = self._homes[session]
        if use := re.match(r"(?i)USE (DATABASE |SCHEMA )?(\S+)$", sql):
            parts = [p.strip('"') if '"' in p else p.upper() for p in use[2].split(".")]
            is_schema = len(parts) > 1 or (use[1] or "").upper() == "SCHEMA "
            self._homes[session] = (home[0], *parts)[-2:] if is_schema else (parts[0], "PUBLIC")
            return _texts(["status"], [["Statement executed successfully."]])
        if sql == "SHOW PARAMETERS LIKE 'SEARCH_PATH'":
            return _texts(["key", "value"], [["SEARCH_PATH", self.search_path]])
        if sql.startswith("SHOW USER FUNCTIONS"):
            schema = tuple(re.findall(r'"(.*?)"', sql))
            names = sorted({*self.store.functions, ("SNOWFLAKE", "CORE", "MAX")})
            listed = [name[-1:] for name in names if name[: len(schema)] == schema]
            return _texts(["name"], listed[:10_000])
        if show := _SHOW.match(sql):
            return self._show(*show.groups())
        if statistics := _STATISTICS.search(sql):
            if not self.may_monitor:
                raise Denied("It takes OPERATE or MONITOR on the warehouse.")
            return _texts(["bytes"], [[self._scanned[statistics[1]]]])
        self.on_statement()
        if self.store.is_write(sql):
            self._scanned[name] = sum(
                self.store.write(sql, home, self._temporary[session]).values()
            )
            return _texts(["status"], [["Statement executed successfully."]])
        compiled = self.store.compile(sql.removeprefix(_EXPLAIN), home)
        if sql.startswith(_EXPLAIN) and compiled.reads_catalog:
            raise Invalid("EXPLAIN command has insufficient privilege on object TABLES")
        if sql.startswith(_EXPLAIN):
            return _texts(["content"], [[json.dumps(self.plan or _plan(compiled.sizes))]])
        self._scanned[name] = sum(compiled.sizes.values())
        rows = self.store.rows(compiled)
        return _table([_column(*each) for each in compiled.columns], rows)

    def _show(self, what, like, *schema):
        rows = [
            [
                name[2],
                "VIEW" if it.view else "TABLE",
                ", ".join(it.clusters),
                it.text,
                "false",
                "NY"[it.is_iceberg],
            ]
            for name, it in self.store.relations.items()
            if (name[:2], name[2].upper()) == (schema, like.upper())
            and (it.view or what == "OBJECTS")
        ]
        return _texts(["name", "kind", "cluster_by", "text", "is_materialized", "is_iceberg"], rows)


def _plan(sizes):
    def figures(size):
        return {"partitionsTotal": 9, "partitionsAssigned": 9, "bytesAssigned": size}

    scans = [
        {"operation": "TableScan", "objects": [".".join(name)], **figures(size)}
        for name, size in sizes.items()
    ]
    operations = [{"operation": "Result"}, *scans]
    return {"GlobalStats": figures(sum(sizes.values())), "Operations": [operations]}


def _column(name, kind=None):
    column = {"name": name, "nullable": True, "length": None, "precision": 38, "scale": 0}
    column["type"] = _TYPES.get(kind.id, "fixed") if kind else "text"
    if column["type"].startswith("timestamp"):
        column["scale"] = 6
    return column | (dict(kind.children) if kind and kind.id == "decimal" else {})


def _texts(names, rows):
    return _table([*map(_column, names)], rows)


def _table(columns, rows):
    rowset = [[*map(_cell, row)] for row in rows]
    return {"rowtype": columns, "rowset": rowset, "total": len(rows), "queryResultFormat": "json"}


def _cell(value):
    if isinstance(value, datetime.datetime):
        return f"{value.replace(tzinfo=value.tzinfo or datetime.timezone.utc).timestamp():.6f}"
    if isinstance(value, datetime.date):
        return str((value - datetime.date(1970, 1, 1)).days)
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return None if value is None else str(int(value) if isinstance(value, bool) else value)


def _error(code, message):
    return {"success": False, "code": code, "message": message, "data": {"sqlState": "42000"}}
