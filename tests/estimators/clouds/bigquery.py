"""The replies follow https://cloud.google.com/bigquery/docs/reference/rest/v2/Job"""

import base64
import datetime
import functools
import math

from clouds.server import Server
from clouds.store import MIB, Compiled, Denied, Invalid, Missing

_TYPES = {
    "varchar": "STRING",
    "double": "FLOAT",
    "float": "FLOAT",
    "decimal": "NUMERIC",
    "boolean": "BOOLEAN",
    "blob": "BYTES",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "DATETIME",
    "timestamp with time zone": "TIMESTAMP",
}


class BigQueryServer(Server):
    def __init__(self):
        super().__init__("bigquery", ("shop", "sales"))
        self.jobs = []
        self.statistics = None  # to send in the place of the usual ones
        self.failures = []  # for the next jobs: a status, a reason and a message each
        self._temporary = {}  # the tables of each open session
        self._done = {}  # each job that ran, with its rows

    @property
    def client(self):
        """Its default dataset is shop.sales."""
        return functools.partial(_client, self.server_port)

    def ran(self):
        return [job for job in self.jobs if job.get("configuration", {}).get("dryRun") is not True]

    def answer(self, path, request, headers):
        match path.split("/")[4:]:
            case [project, "datasets", dataset, "tables", name] if (
                headers["Content-Length"] is None
            ):
                return self._table(project, dataset, name)
            case [project, "datasets"] if headers["Content-Length"] is None:
                found = {name[1] for name in self.store.relations if name[0] == project}
                references = [{"projectId": project, "datasetId": name} for name in found]
                return 200, {"datasets": [{"datasetReference": each} for each in references]}
            case [_, "jobs"]:
                return self._job(request)
            case [_, "jobs", name]:
                return 200, self._done[name][0]
            case [_, "queries", name]:
                return 200, _results(*self._done[name], int(request.get("maxResults", 2**31)))
        self.jobs.append(request)  # so that `ran` shows it
        self.statements.append(path)
        return _error(400, "invalid", f"This server has no {path}")

    def _job(self, job):
        query = job["configuration"].get("query", {})
        self.jobs.append(job)
        self.statements.append(sql := query.get("query", ""))
        if self.failures:
            return _error(*self.failures.pop(0))
        self.on_statement()
        home = query.get("defaultDataset", {"projectId": "shop", "datasetId": ""})
        params = [(each.get("name"), _literal(each)) for each in query.get("queryParameters", ())]
        home, session = (home["projectId"], home["datasetId"]), self._session(job)
        try:
            if sql == "CALL BQ.ABORT_SESSION()":
                self.store.end_session(self._temporary.pop(session))
                compiled = Compiled(is_query=False)
            elif self.store.is_write(sql) and not job["configuration"].get("dryRun"):
                sizes = self.store.write(sql, home, self._temporary.get(session, set()), params)
                compiled = Compiled(is_query=False, sizes=sizes)
            else:
                compiled = self.store.compile(sql, home, params)
        except Missing as missing:
            return _error(404, "notFound", f"Not found: Table {missing}")
        except Denied as error:
            return _error(403, "accessDenied", f"Access Denied: {error}")
        except Invalid as error:
            return _error(400, "invalidQuery", str(error))
        figures = {
            "totalBytesProcessed": str(sum(compiled.sizes.values())),
            "totalBytesProcessedAccuracy": "PRECISE",
            "totalBytesBilled": "0",
            "referencedTables": [_reference(*name) for name in compiled.sizes],
            "referencedRoutines": [_reference(*name, "routineId") for name in compiled.functions],
            "schema": {"fields": [_field(*column) for column in compiled.columns]},
        }
        statistics = {"query": figures} if self.statistics is None else self.statistics
        statistics = statistics | ({"sessionInfo": {"sessionId": session}} if session else {})
        job = job | {"status": {"state": "DONE"}, "statistics": statistics}
        if not job["configuration"].get("dryRun"):
            self._done[job["jobReference"]["jobId"]] = job, self._run(job, compiled)
        return 200, job

    def _session(self, job):
        query = job["configuration"].get("query", {})
        if query.get("createSession"):
            self._temporary[session := job["jobReference"]["jobId"]] = set()
            return session
        return next((each["value"] for each in query.get("connectionProperties", ())), None)

    def _run(self, job, compiled):
        scanned = math.ceil(sum(compiled.sizes.values()) / MIB) * MIB
        billed = max(scanned, 10 * MIB * len(compiled.sizes)) if scanned else 0
        limit = int(job["configuration"]["query"].get("maximumBytesBilled", billed))
        reason, message = (
            "bytesBilledLimitExceeded",
            f"Query exceeded limit for bytes billed: {limit}.",
        )
        if billed <= limit:
            job["statistics"]["query"]["totalBytesBilled"] = str(billed)
            try:
                return self.store.rows(compiled) if compiled.is_query else []
            except Invalid as error:
                reason, message = "invalidQuery", str(error)
        failure = {"reason": reason, "message": message}
        job["status"] |= {"errorResult": failure, "errors": [failure]}
        return []

    def _table(self, *name):
        if name[1] in self.store.private_schemas:
            return _error(403, "accessDenied", "Access Denied: bigquery.tables.get denied")
        if not (stored := self.store.relations.get(name)):
            return _error(404, "notFound", f"Not found: Table {'.'.join(name)}")
        table = {
            "tableReference": _reference(*name),
            "type": "VIEW" if stored.view else "TABLE",
            "schema": {"fields": [_field(*column) for column in stored.columns]},
            "numBytes": str(stored.size),
            "requirePartitionFilter": stored.requires_filter,
        }
        if stored.view:
            table["view"] = {"query": stored.view, "useLegacySql": False}
        if stored.partition:
            table["timePartitioning"] = {"type": "DAY", "field": stored.partition}
        if stored.clusters:
            table["clustering"] = {"fields": stored.clusters}
        return 200, table


def _reference(project, dataset, name, key="tableId"):
    return {"projectId": project, "datasetId": dataset, key: name}


def _field(name, kind):
    if kind.id == "list":
        return _field(name, kind.child) | {"mode": "REPEATED"}
    if kind.id == "struct":
        return {"name": name, "type": "RECORD", "fields": [_field(*each) for each in kind.children]}
    return {"name": name, "type": _TYPES.get(kind.id, "INTEGER"), "mode": "NULLABLE"}


def _literal(parameter):
    def cast(value, kind):
        return f"CAST({value['value']!r} AS {kind['type']})"

    value, kind = parameter["parameterValue"], parameter["parameterType"]
    if kind["type"] == "ARRAY":
        return f"[{', '.join(cast(each, kind['arrayType']) for each in value['arrayValues'])}]"
    return cast(value, kind)


def _results(job, rows, most):
    return {
        "jobReference": job["jobReference"],
        "jobComplete": True,
        "schema": job["statistics"]["query"]["schema"],
        "totalRows": str(len(rows)),
        "rows": [_cell(row)["v"] for row in rows[:most]],
    }


def _cell(value):
    if isinstance(value, tuple | dict):
        return {"v": {"f": [*map(_cell, value.values() if isinstance(value, dict) else value)]}}
    if isinstance(value, list):
        return {"v": [*map(_cell, value)]}
    if isinstance(value, datetime.datetime):
        return {"v": str(round(value.timestamp() * 1e6)) if value.tzinfo else value.isoformat()}
    if isinstance(value, bytes):
        return {"v": base64.b64encode(value).decode()}
    return {"v": None if value is None else str(value)}


def _error(status, reason, message):
    errors = [{"domain": "global", "reason": reason, "message": message}]
    return status, {"error": {"code": status, "message": message, "errors": errors}}


def _client(port):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    return bigquery.Client(
        "shop",
        AnonymousCredentials(),
        default_query_job_config=bigquery.QueryJobConfig(default_dataset="shop.sales"),
        client_options={"api_endpoint": f"http://127.0.0.1:{port}"},
    )
