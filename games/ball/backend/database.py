"""The studio's own data: accounts, matches, results and prizes."""

import hashlib
import secrets
import sqlite3
from pathlib import Path
from typing import Any

SCHEMA = """
CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, subject TEXT NOT NULL, player TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS matches (area TEXT PRIMARY KEY, answer INTEGER);
CREATE TABLE IF NOT EXISTS handled_reports (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS results (area TEXT, teams TEXT, score TEXT);
CREATE TABLE IF NOT EXISTS goals (area TEXT, account TEXT, goals INTEGER);
CREATE TABLE IF NOT EXISTS prizes (area TEXT, place INTEGER, account TEXT);
"""


def player_id(subject: str) -> str:
    """The id by which a game and its reports name the holder of a ticket."""
    number = int.from_bytes(hashlib.sha256(f"ticket:{subject}".encode()).digest()[:8], "big")
    return f"{number & ~7:016x}"


class Database:
    def __init__(self, file: Path) -> None:
        self.sql = sqlite3.connect(file, timeout=30)
        self.sql.row_factory = sqlite3.Row
        self.sql.executescript(SCHEMA)

    def subject_of(self, account: str) -> str:
        """A player id is public, so the subject is random. Nobody can then find it by guessing."""
        subject = secrets.token_hex(16)
        with self.sql:
            row = (account, subject, player_id(subject))
            self.sql.execute("INSERT OR IGNORE INTO accounts VALUES (?, ?, ?)", row)
        return str(self._find("SELECT subject FROM accounts WHERE name = ?", account))

    def add_match(self, area: str, answer: int | None) -> None:
        with self.sql:
            self.sql.execute("INSERT OR REPLACE INTO matches VALUES (?, ?)", (area, answer))

    def answer_of(self, area: str) -> int | None:
        answer: int | None = self._find("SELECT answer FROM matches WHERE area = ?", area)
        return answer

    def _find(self, query: str, key: str) -> Any:
        row = self.sql.execute(query, (key,)).fetchone()
        return row[0] if row else None

    def _account_of(self, player: str) -> Any:
        """A player whose ticket came from elsewhere has no account, and is listed by id."""
        return self._find("SELECT name FROM accounts WHERE player = ?", player) or player

    def store(self, report_id: str, area: str, report: dict[str, Any]) -> bool:
        """Stores a report's content and its id in one transaction. Returns False for a repeat."""
        with self.sql:
            if not self.sql.execute("INSERT OR IGNORE INTO handled_reports VALUES (?)", (report_id,)).rowcount:
                return False
            if report["type"] == "result":
                result = (area, " v ".join(report["teams"]), "{}:{}".format(*report["score"]))
                self.sql.execute("INSERT INTO results VALUES (?, ?, ?)", result)
                goals = [(area, self._account_of(player), n) for player, n in report["goals"].items()]
                self.sql.executemany("INSERT INTO goals VALUES (?, ?, ?)", goals)
            elif report["type"] == "prize":
                prize = (area, report["place"], self._account_of(report["player"]))
                self.sql.execute("INSERT INTO prizes VALUES (?, ?, ?)", prize)
        return True

    def outcomes(self) -> dict[str, list[dict[str, Any]]]:
        return {
            table: [dict(row) for row in self.sql.execute(f"SELECT * FROM {table} ORDER BY 1, 2")]
            for table in ("results", "goals", "prizes")
        }
