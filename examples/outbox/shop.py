"""The application. Places an order for each line of its input, and never talks to a broker."""

import argparse
import json
import sqlite3
import sys

SCHEMA = """
PRAGMA journal_mode = WAL;
-- The cluster remembers the relay's progress under this name, so another database starts afresh.
CREATE TABLE IF NOT EXISTS identity AS SELECT 'outbox-' || hex(randomblob(8)) AS name;
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL);
-- AUTOINCREMENT never uses an id again, even after the relay has emptied the table.
CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, value TEXT NOT NULL);
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    database = sqlite3.connect(parser.parse_args().database, timeout=60)
    database.executescript(SCHEMA)
    for item in map(str.strip, sys.stdin):
        # One transaction: there is no order without its event, and no event without its order.
        with database:
            order = database.execute("INSERT INTO orders (item) VALUES (?)", [item]).lastrowid
            event = json.dumps({"order": order, "item": item})
            database.execute("INSERT INTO outbox (key, value) VALUES (?, ?)", [str(order), event])


if __name__ == "__main__":
    main()
