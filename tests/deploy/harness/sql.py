"""DuckDB on event files, with the statements of docs/sql.md."""

import re
from pathlib import Path
from typing import Any

import duckdb

from harness.tools import ROOT

VIEWS, MONTH_END, AD_HOC, ATHENA = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)


def query(folder: Path, sql: str) -> list[tuple[Any, ...]]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(VIEWS.replace("'events/", f"'{folder}/"))
        return database.execute(sql).fetchall()


def balances(folder: Path) -> dict[tuple[str, str], int]:
    """The last closing balance of each tenant's each account."""
    return {(tenant, stream): closing for tenant, stream, *_, closing in query(folder, MONTH_END)}
