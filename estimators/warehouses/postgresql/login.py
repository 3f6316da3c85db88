"""Connecting to PostgreSQL, with no password in any error."""

import os
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psycopg import Connection

# libpq quotes these in its errors, and a slip puts a password in one: it reads `port= password=x`
# as a port, and takes a URL under `dbname=` for a name.
_HOLDS_A_PASSWORD = re.compile(r"(?i)pass\w*\s*=|pwd\s*=|://|:.*@")
_PLAIN = {"port": r"[\d, ]*", "host": r"@?[^@]*", "hostaddr": r"[\da-fA-F.:, ]*"}
_ROLE = re.compile(r"(?<!\S)-c\s*role=((?:\\.|\S)+)")
# The server then notices that we have gone, even while it waits for a lock.
_END_WITH_US = """
    SELECT set_config(name, '500', false) FROM pg_settings
    WHERE name = 'client_connection_check_interval'
"""


def connect(conninfo: str) -> "Connection[Any]":
    import psycopg

    try:
        parts = psycopg.conninfo.conninfo_to_dict(conninfo)
    except psycopg.Error:  # whose message quotes what it could not parse
        parts = None
    defaults = psycopg.pq.Conninfo.get_defaults()  # from the PG variables and a service file
    inherited = {each.keyword.decode(): os.fsdecode(each.val) for each in defaults if each.val}
    is_url = "://" in conninfo.partition("=")[0]
    if parts is None or any(
        _is_misplaced(k, str(v), is_url) for k, v in (inherited | parts).items()
    ):
        raise ValueError(
            "conninfo or a PG variable is malformed, and is not shown as it may hold a password; "
            "look for an empty value, and quote special characters or percent-encode them in a URI"
        )
    # PgBouncer refuses a role among the options of a login, so it is set afterwards, as dbt does.
    options = str((inherited | parts).get("options", ""))
    role, others = _ROLE.search(options), _ROLE.sub("", options).strip()
    conninfo = psycopg.conninfo.make_conninfo(conninfo, options=others) if role else conninfo
    try:
        connection = psycopg.connect(conninfo, client_encoding="UTF8", prepare_threshold=None)
        if role:
            name = re.sub(r"\\(.)", r"\1", role[1])
            connection.execute("SELECT set_config('role', %s, false)", [name])
        connection.execute(_END_WITH_US)
        connection.commit()
    except psycopg.Error as error:
        raise ConnectionError(f"cannot reach PostgreSQL: {error}") from None
    connection.read_only = True
    return connection


def _is_misplaced(key: str, value: str, is_url: bool) -> bool:
    if key.endswith(("password", "_secret", "_issuer", "application_name")):
        return False
    is_cut_url = is_url and key == "dbname" and "@" in value
    is_plain = re.fullmatch(_PLAIN.get(key, "(?s).*"), value)
    return is_cut_url or not is_plain or bool(_HOLDS_A_PASSWORD.search(value))
