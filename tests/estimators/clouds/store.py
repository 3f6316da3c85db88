"""A cloud's tables, kept in DuckDB. sqlglot translates each statement for it.

A table has a stated size, or else a MiB for each row. A statement reads the whole of each table
that it names, less the rows that a constant filter on a partition or cluster key leaves out.
"""

import itertools
import re
from dataclasses import dataclass, field

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_WRITE = re.compile(r"(?i)\s*(CREATE|INSERT|UPDATE|DELETE|MERGE|ALTER|DROP)\b")
_MACROS = """
    CREATE MACRO farm_fingerprint(x) AS (hash(x)::HUGEINT - 9223372036854775808)::BIGINT;
    CREATE MACRO printf(template, x) AS coalesce('"' || x::VARCHAR || '"', 'NULL')  -- for %T
"""


class Invalid(Exception):
    pass


class Missing(Invalid):
    """Its argument is the full name."""


class Denied(Invalid):
    pass


@dataclass
class Stored:
    columns: list  # a name and a DuckDB type each
    table: str = ""  # in DuckDB, which would not tell `big` from `Big`
    size: int = 0
    partition: str = ""
    clusters: tuple = ()
    requires_filter: bool = False
    is_iceberg: bool = False
    view: str = ""  # its query
    text: str = ""  # the statement that created it


@dataclass
class Compiled:
    sql: str = ""
    macros: list = field(default_factory=list)
    is_query: bool = True
    reads_catalog: bool = False
    columns: list = field(default_factory=list)
    sizes: dict = field(default_factory=dict)  # the bytes that it reads, by table
    functions: set = field(default_factory=set)  # the stored ones that it calls


class Store:
    def __init__(self, dialect, home):
        import duckdb

        self.dialect, self.home = dialect, home
        self.relations = {}  # by full name, in the case that the platform stores
        self.functions = set()
        self.is_read_only = False  # the client's login
        self.private_schemas = set()  # which that login may not look into
        self.real_writes = []  # that a client sent. They are never carried out.
        self.database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.database.execute(f"SET GLOBAL TimeZone = 'UTC'; {_MACROS}")
        self._numbers = itertools.count()

    def execute(self, sql, size=None):
        """Create, fill or drop something, as its owner would. No client's statement comes here."""
        from sqlglot import exp

        for tree in self._parse(sql):
            if tree.args.get("kind") == "SCHEMA":
                continue
            name = self._name(tree.find(exp.Table), self.home)
            if isinstance(tree, exp.Drop):
                self.relations.pop(name, None)
            elif not isinstance(tree, exp.Create):
                self.rows(self.compile(tree.sql(self.dialect)))
                self._measure(self.relations[name], size)
            elif tree.kind == "FUNCTION":
                self.functions.add(name)
                self.database.execute(_macro(tree, ""))
            elif tree.kind == "VIEW":
                query = tree.expression.sql(self.dialect)
                columns = self.compile(query, name[:2], is_owner=True).columns
                self.relations[name] = Stored(columns, view=query, text=tree.sql(self.dialect))
            else:
                query = tree.expression and self.compile(tree.expression.sql(self.dialect))
                self.relations[name] = self._measure(self._create(tree, query), size)

    def compile(self, sql, home=None, params=(), is_owner=False):
        """`params` has a name or None, and the SQL of a value, for each. Raises `Invalid`."""
        from sqlglot import exp

        *functions, tree = self._parse(sql)
        compiled = Compiled(macros=[_macro(each, "TEMP") for each in functions])
        compiled.is_query = isinstance(tree, exp.Query)
        self._bind(tree, params)
        if home and not is_owner:
            self._require_rights_and_syntax(tree, home)
        self._open_views(tree, home or self.home)
        compiled.reads_catalog = tree.meta["reads_catalog"]
        self._require_columns(tree)
        for call in [call for each in (*functions, tree) for call in each.find_all(exp.Anonymous)]:
            compiled.functions |= {name for name in self.functions if name[-1] == call.name}
            if isinstance(call.parent, exp.Dot) and call.arg_key == "expression":
                call.parent.replace(call)
        for table in [table for table in tree.find_all(exp.Table) if "name" in table.meta]:
            name, stored = table.meta["name"], self.relations[table.meta["name"]]
            if not isinstance(_writer(table), exp.Insert | exp.Alter):
                size = round(stored.size * self._share(table, stored))
                compiled.sizes[name] = max(size, compiled.sizes.get(name, 0))
                table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
            table.set("this", exp.to_identifier(stored.table))
            table.set("db", None)
            table.set("catalog", None)
        compiled.sql = tree.sql("duckdb", identify=True)
        if compiled.is_query:
            compiled.columns = self._columns(compiled.sql, compiled.macros)
        else:
            self._ask(f"EXPLAIN {compiled.sql}", compiled.macros)
        return compiled

    def is_write(self, sql):
        return bool(_WRITE.match(sql.rpartition(";\n")[2]))

    def write(self, sql, home, own, params=()):
        """Carry out a client's write, if it is to a temporary table. Returns the bytes read.

        `own` has the names of the session's temporary tables.
        """
        from sqlglot import exp

        *functions, tree = self._parse(sql)
        name = self._name(tree.find(exp.Table), home)
        if tree.find(exp.TemporaryProperty):
            own.add(name)
        if name not in own:
            self.real_writes.append(sql)
            return {}
        if isinstance(tree, exp.Drop):
            del self.relations[name]
            return {}
        like = tree.find(exp.LikeProperty)
        query = f"SELECT * FROM {like.this.sql(self.dialect)} LIMIT 0" if like else None
        work = tree.expression if isinstance(tree, exp.Create) else tree
        texts = [each.sql(self.dialect) for each in (*functions, work) if each]
        compiled = self.compile(query or ";".join(texts), home, params) if query or work else None
        if isinstance(tree, exp.Create):
            self.relations[name] = self._create(tree, compiled)
        else:
            self.rows(compiled)
            self.relations[name].columns = self._columns(f"FROM {self.relations[name].table}")
        self._measure(self.relations[name], KIB)
        return compiled.sizes if compiled else {}

    def end_session(self, own):
        for name in own:
            self.relations.pop(name, None)

    def rows(self, compiled):
        return self._ask(compiled.sql, compiled.macros)

    def _parse(self, sql):
        import sqlglot
        from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

        try:
            trees = [tree for tree in sqlglot.parse(sql, self.dialect) if tree]
        except sqlglot.errors.SqlglotError as error:
            raise Invalid(f"Syntax error: {error}") from None
        is_folded = self.dialect == "snowflake"
        return [normalize_identifiers(tree, self.dialect) if is_folded else tree for tree in trees]

    def _ask(self, sql, macros=(), read=lambda cursor, sql: cursor.execute(sql).fetchall()):
        import duckdb

        try:
            with self.database.cursor() as cursor:
                for macro in macros:
                    cursor.execute(macro)
                return read(cursor, sql)
        except duckdb.Error as error:
            raise Invalid(str(error).partition("\n")[0]) from None

    def _columns(self, query, macros=()):
        def read(cursor, sql):
            return [column[:2] for column in cursor.sql(sql).description]

        return self._ask(query, macros, read)

    def _name(self, table, home):
        if table.name.lower().startswith("kapso_cost_") and not table.db:
            return ("", "", table.name)  # a temporary table is in no schema
        return (table.catalog or home[0], table.db or home[1], table.name)

    def _create(self, tree, query):
        from sqlglot import exp

        def keys(*kinds):
            found = tree.args.get("properties") and tree.args["properties"].find(*kinds)
            return tuple(each.name for each in found.find_all(exp.Identifier)) if found else ()

        table = f"stored_{next(self._numbers)}"
        if query:
            self._ask(f"CREATE TABLE {table} AS {query.sql}", query.macros)
        else:
            columns = (each.sql("duckdb", identify=True) for each in tree.this.expressions)
            self._ask(f"CREATE TABLE {table} ({', '.join(columns)})")
        return Stored(
            self._columns(f"FROM {table}"),
            table,
            partition="".join(keys(exp.PartitionedByProperty)[:1]),
            clusters=keys(exp.Cluster, getattr(exp, "ClusterProperty", exp.Cluster)),
            requires_filter="require_partition_filter=true" in tree.sql(self.dialect).lower(),
            is_iceberg=bool(tree.find(exp.IcebergProperty)),
        )

    def _measure(self, stored, size):
        [[rows]] = self._ask(f"SELECT count(*) FROM {stored.table}")
        stored.size = rows * MIB if size is None else size
        return stored

    def _bind(self, tree, params):
        import sqlglot
        from sqlglot import exp

        named, listed = dict(params), (value for name, value in params if not name)
        for marker in list(tree.find_all(exp.Parameter, exp.Placeholder, bfs=False)):
            is_named = isinstance(marker, exp.Parameter)
            if is_named and marker.name.isdecimal():  # Snowflake's $1, which is a column
                marker.replace(exp.PositionalColumn(this=marker.this))
            elif value := named.get(marker.name) if is_named else next(listed, None):
                marker.replace(sqlglot.parse_one(value, self.dialect))
            else:
                raise Invalid(f"Query parameter '{marker.name}' not found")

    def _open_views(self, tree, home):
        """Each stored table that is left has its full name in `meta`."""
        from sqlglot import exp

        tree.meta["reads_catalog"] = False
        for table in list(tree.find_all(exp.Table)):
            if not isinstance(table.this, exp.Identifier) or _cte_of(table):
                continue
            name = self._name(table, home)
            if not (stored := self.relations.get(name) or self._catalog(name)):
                raise Missing(".".join(name))
            table.meta["name"] = name
            if name[1] == "INFORMATION_SCHEMA":
                tree.meta["reads_catalog"] = True
            if stored.view:
                [query] = self._parse(stored.view)
                self._open_views(query, name[:2])
                tree.meta["reads_catalog"] |= query.meta["reads_catalog"]
                alias = table.args.get("alias") or exp.TableAlias(this=table.this)
                table.replace(exp.Subquery(this=query, alias=alias, joins=table.args.get("joins")))

    def _catalog(self, name):
        """Snowflake's INFORMATION_SCHEMA.TABLES or SCHEMATA, for one database."""
        if name[1:] == ("INFORMATION_SCHEMA", "SCHEMATA"):
            columns = "table_catalog AS catalog_name, table_schema AS schema_name"
            return Stored([], view=f"SELECT DISTINCT {columns} FROM INFORMATION_SCHEMA.TABLES")
        if name[1:] != ("INFORMATION_SCHEMA", "TABLES"):
            return None
        rows = (
            f"SELECT '{database}' AS table_catalog, '{schema}' AS table_schema, "
            f"'{table}' AS table_name, '{'VIEW' if it.view else 'BASE TABLE'}' AS table_type"
            for (database, schema, table), it in self.relations.items()
            if database == name[0]
        )
        return Stored([], view=" UNION ALL ".join(rows))

    def _require_rights_and_syntax(self, tree, home):
        """A view may read what its reader may not, as BigQuery's authorized views do."""
        from sqlglot import exp

        for table in (table for table in tree.find_all(exp.Table) if not _cte_of(table)):
            if (name := self._name(table, home))[1] in self.private_schemas:
                raise Denied(f"Table {'.'.join(name)}: User does not have permission to query it.")
        if self.is_read_only and isinstance(tree, exp.DML):
            raise Denied("Permission to update data denied on the table.")
        top = (tree.expression if isinstance(tree, exp.Insert) else tree).unnest()
        for clause in tree.find_all(exp.With) if self.dialect == "bigquery" else ():
            if clause.recursive and clause.parent is not top:
                raise Invalid("WITH RECURSIVE is only allowed at the top level of the SELECT")

    def _require_columns(self, tree):
        """Snowflake tells "id" from ID, and DuckDB does not."""
        from sqlglot import exp

        names = {n.name for n in tree.find_all(exp.Identifier) if type(n.parent) is not exp.Column}
        for table in tree.find_all(exp.Table):
            stored = self.relations.get(table.meta.get("name"), Stored([]))
            names |= {name for name, _ in stored.columns}
        others = {name.upper() for name in names}
        for column in tree.find_all(exp.Column) if self.dialect == "snowflake" else ():
            if column.name not in names and column.name.upper() in others:
                raise Invalid(f"invalid identifier '{column.name}'")

    def _share(self, table, stored):
        from sqlglot import exp

        keys = {key.lower() for key in (stored.partition, *stored.clusters)}
        filters, is_filtered = ["true"], False
        for condition in _filters_over(table):
            columns = {column.name.lower() for column in condition.find_all(exp.Column)}
            is_false = condition == exp.false()
            if (is_false or columns) and columns <= keys and not condition.find(exp.Select):
                is_filtered |= is_false or stored.partition.lower() in columns
                plain = condition.transform(
                    lambda node: exp.column(node.this) if isinstance(node, exp.Column) else node
                )
                filters.append(f"({plain.sql('duckdb', identify=True)})")
        if stored.requires_filter and not is_filtered:
            raise Invalid(
                f"Cannot query over table '{'.'.join(table.meta['name'])}' without a filter over "
                f"column(s) '{stored.partition}' that can be used for partition elimination"
            )
        if _is_unread(table):
            return 0
        if len(filters) == 1:
            return 1
        [[share]] = self._ask(f"SELECT avg(if({' AND '.join(filters)}, 1, 0)) FROM {stored.table}")
        return share or 0


def _macro(function, lifetime):
    from sqlglot import exp

    name = function.find(exp.Table).name
    names = ", ".join(each.name for each in function.this.expressions)
    body = function.expression
    is_sql = body and not isinstance(body, exp.Literal | exp.RawString | exp.Heredoc)
    value = body.sql("duckdb") if is_sql else 1
    return f"CREATE OR REPLACE {lifetime} MACRO {name}({names}) AS {value}"


def _writer(table):
    node = table.parent if table.parent.key == "schema" else table
    return node.parent if node.arg_key == "this" else None


def _cte_of(table):
    node, inside = table, []
    while not table.db and (node := node.parent):
        inside.append(id(node))
        for cte in getattr(node, "ctes", ()):
            is_visible = id(cte) not in inside or cte.parent.args.get("recursive")
            if cte.alias.lower() == table.name.lower() and is_visible:
                return cte
    return None


def _is_unread(table):
    node = table
    while node := node.parent:
        if (limit := node.args.get("limit")) and limit.expression and limit.expression.name == "0":
            return True
    return False


def _filters_over(source):
    """The conditions on a table's rows, which reach it through any query with no limit."""
    from sqlglot import exp

    if not (owner := source.find_ancestor(exp.Select, exp.DML, exp.CTE)):
        return
    if isinstance(owner, exp.CTE):
        readers = [each for each in owner.root().find_all(exp.Table) if _cte_of(each) is owner]
        if len(readers) == 1 and not owner.parent.args.get("recursive"):
            yield from _filters_over(readers[0])
        return
    where = owner.args.get("where")
    joined = source.parent.args.get("side") != "FULL" and source.parent.args.get("on")
    conditions = [where and where.this, owner.args.get("on"), joined]
    for whole in filter(None, conditions):
        for part in whole.flatten() if isinstance(whole := whole.unnest(), exp.And) else [whole]:
            if {column.table for column in part.find_all(exp.Column)} <= {"", source.alias_or_name}:
                yield part
    above = owner.find_ancestor(exp.From, exp.Join, exp.CTE, exp.Select)
    if not owner.args.get("limit") and above and not isinstance(above, exp.Select):
        yield from _filters_over(owner if isinstance(above, exp.CTE) else above.this)
