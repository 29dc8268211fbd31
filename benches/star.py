"""One customer's purchases from a star schema, with the joins written in every order."""

from itertools import permutations

import duckdb
from peers import SCAN_WARM_UP, SCANS, Figures, time_duckdb
from systems import Shell, remove_indexes
from tables import STAR_TABLES, Bench

JOINS = {
    "date_dim": "ws_sold_date_sk = d_date_sk",
    "web_page": "ws_web_page_sk = wp_web_page_sk",
    "customer": "ws_ship_customer_sk = c_customer_sk",
}
LOOKUPS = 60
LOOKUP_WARM_UP = 20


def spellings() -> dict[str, str]:
    """What follows FROM, up to the filter on the address."""
    joins = {
        ", ".join(order): f"web_sales {' '.join(f'JOIN {table} ON {JOINS[table]}' for table in order)} WHERE"
        for order in permutations(JOINS)
    }
    conditions = " AND ".join(JOINS.values())
    return joins | {
        "commas, web_sales first": f"web_sales, date_dim, web_page, customer WHERE {conditions} AND",
        "commas, customer first": f"customer, web_sales, date_dim, web_page WHERE {conditions} AND",
    }


def star(bench: Bench) -> Figures:
    """Median milliseconds in the shell with no index, in DuckDB, and in the shell with the indexes."""
    root = bench.table("tpcds")
    folders = {table: root / table for table in STAR_TABLES}
    views = "".join(f"CREATE VIEW {table} AS FROM '{folder}/*.parquet';" for table, folder in folders.items())
    found = duckdb.connect().execute(
        f"{views} SELECT DISTINCT c_email_address FROM customer JOIN web_sales ON {JOINS['customer']} "
        f"WHERE c_email_address IS NOT NULL ORDER BY hash(c_email_address) LIMIT {LOOKUPS * len(spellings())}"
    )
    addresses = [address.replace("'", "''") for (address,) in found.fetchall()]
    for folder in folders.values():
        remove_indexes(folder)

    figures: Figures = {}
    with Shell(bench.shell, folders["date_dim"]) as indexed, Shell(bench.shell, folders["date_dim"]) as plain:
        plain.run(f"SET index.root = '{bench.root / 'no_indexes'}'")
        for table, folder in folders.items():
            for shell in (indexed, plain):
                shell.run(f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{folder}/'")
        indexed.create_indexes(
            "by_customer ON web_sales (ws_ship_customer_sk)", "by_mail ON customer (c_email_address)"
        )
        for number, (name, spelling) in enumerate(spellings().items()):
            queries = [
                f"SELECT d_date, wp_type, ws_quantity, ws_net_paid FROM {spelling} c_email_address = '{address}'"
                for address in addresses[number * LOOKUPS :][:LOOKUPS]
            ]
            scan, duck, ours = plain.time(queries[:SCANS]), time_duckdb(views, queries[:SCANS]), indexed.time(queries)
            assert scan.rows == duck.rows == ours.rows[:SCANS]
            figures[name] = {
                "scan": scan.median(SCAN_WARM_UP),
                "DuckDB scan": duck.median(SCAN_WARM_UP),
                "indexed": ours.median(LOOKUP_WARM_UP),
                "indexed / scan": ours.median(LOOKUP_WARM_UP) / scan.median(SCAN_WARM_UP),
            }
    return figures
