"""An example backend for the game ball. docs/backend.md shows how to run a match with it."""

import argparse
import base64
import json
import logging
import os
import secrets
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import grpc
import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_der_private_key,
)
from jwt.algorithms import OKPAlgorithm
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from admin_api import Admin
from database import Database

TICKET_SECONDS = 4 * 3600
# A report takes up to 64 KiB, and its envelope a little more.
MAX_BODY_BYTES = 128 * 1024

log = logging.getLogger("backend")


def create_secrets(folder: Path) -> None:
    """Creates the key that signs tickets, its public half and the webhook's secret, once."""
    if (folder / "keys.json").exists():
        return
    key = Ed25519PrivateKey.generate()
    (folder / "signing.key").write_bytes(key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()))
    (folder / "webhook-secret").write_text("whsec_" + base64.b64encode(secrets.token_bytes(32)).decode())
    public_key = OKPAlgorithm.to_jwk(key.public_key(), as_dict=True)
    (folder / "keys.json").write_text(json.dumps({"keys": [public_key]}))


class Backend:
    def __init__(self, folder: Path, admin: Admin) -> None:
        self.folder = folder
        self.admin = admin
        self.database = Database(folder / "studio.db")

    def create_match(self, area: str, setup: Path, answer: int | None) -> None:
        text = setup.read_text(encoding="utf-8-sig")
        match json.loads(text):
            case {"quiz": {"choices": [*choices]}} if answer not in range(len(choices)):
                sys.exit(f"error: the quiz needs an --answer from 0 to {len(choices) - 1}")
        self.admin.create_area(area, text)
        self.database.add_match(area, answer)

    def ticket(self, account: str, area: str, team: int | None) -> str:
        """A ticket with a team is a finalist's. Everybody can read `data`."""
        claims = {
            "sub": self.database.subject_of(account),
            "aud": "hushnet",
            "exp": int(time.time()) + TICKET_SECONDS,
            "areas": [area],
            "can": ["watch", "vote", "play"],
            "data": {"name": account, "team": team},
        }
        key = load_der_private_key((self.folder / "signing.key").read_bytes(), password=None)
        assert isinstance(key, Ed25519PrivateKey)
        return jwt.encode(claims, key, algorithm="EdDSA")

    def handle(self, report_id: str, area: str, report: dict[str, Any]) -> None:
        """A report may arrive more than once, so each step here is safe to repeat."""
        answer = self.database.answer_of(area)
        if report["type"] == "quiz_closed" and answer is None:
            log.warning("%s: no prizes are drawn until you send the command Answer", area)
        elif report["type"] == "quiz_closed":
            self.admin.send_command(area, json.dumps({"Answer": answer}), key="answer")
        is_new = self.database.store(report_id, area, report)
        log.info("%s: %s%s", area, json.dumps(report), "" if is_new else " (a repeat)")

    def serve_webhook(self, host: str, port: int) -> None:
        """Any answer but a success makes hushnet send the report again."""
        webhook = Webhook((self.folder / "webhook-secret").read_text())
        handle = self.handle

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_POST(self) -> None:
                self.send_response_only(self.receive())
                self.end_headers()

            def receive(self) -> HTTPStatus:
                try:
                    length = int(self.headers.get("content-length", 0))
                    if not 0 <= length <= MAX_BODY_BYTES:
                        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
                    message = webhook.verify(self.rfile.read(length), dict(self.headers.items()))
                except (WebhookVerificationError, ValueError) as error:
                    log.warning("refused a request: %s", error)
                    return HTTPStatus.UNAUTHORIZED
                try:
                    handle(message["id"], message["area"], message["report"])
                except grpc.RpcError as error:
                    log.warning("the admin API has failed: %s", error.details())
                    return HTTPStatus.SERVICE_UNAVAILABLE
                return HTTPStatus.NO_CONTENT

        HTTPServer((host, port), Handler).serve_forever()

    def follow_stream(self) -> None:
        """A new stream starts with every report that is not acknowledged."""
        while True:
            try:
                for report in self.admin.watch_reports():
                    self.handle(report.id, report.area, json.loads(report.json))
                    self.admin.acknowledge(report.id)
            except grpc.RpcError as error:
                log.warning("the admin API has failed: %s", error.details())
            time.sleep(1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("studio"), help="holds the database and the keys")
    parser.add_argument("--admin", default="127.0.0.1:4871", help="the server's --admin address")
    parser.add_argument("--ca-certificate", type=Path, help="from hushnet key, for TLS")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("init", help="create the database and the keys")
    match = commands.add_parser("match", help="create a match")
    match.add_argument("area")
    match.add_argument("setup", type=Path)
    match.add_argument("--answer", type=int, help="the quiz's right choice, counted from 0")
    ticket = commands.add_parser("ticket", help="print a ticket for each account, one to a line")
    ticket.add_argument("area")
    ticket.add_argument("accounts", nargs="+")
    ticket.add_argument("--team", type=int, choices=[0, 1], help="makes them finalists")
    webhook = commands.add_parser("webhook", help="receive reports over HTTP")
    webhook.add_argument("--host", default="127.0.0.1")
    webhook.add_argument("--port", type=int, default=8000)
    commands.add_parser("follow", help="receive reports from the gRPC stream")
    commands.add_parser("outcomes", help="print the results and the prizes")
    return parser.parse_args()


def run(args: argparse.Namespace) -> None:
    os.umask(0o077)
    args.folder.mkdir(parents=True, exist_ok=True)
    backend = Backend(args.folder, Admin(args.admin, args.ca_certificate))
    match args.command:
        case "init":
            create_secrets(args.folder)
        case "match":
            backend.create_match(args.area, args.setup, args.answer)
        case "ticket":
            for account in args.accounts:
                print(backend.ticket(account, args.area, args.team))
        case "webhook":
            backend.serve_webhook(args.host, args.port)
        case "follow":
            backend.follow_stream()
        case "outcomes":
            print(json.dumps(backend.database.outcomes(), indent=2))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        run(parse_arguments())
    except grpc.RpcError as error:
        sys.exit(f"error: {error.details()}")
    except json.JSONDecodeError as error:
        sys.exit(f"error: the setup is not JSON: {error}")
    except (OSError, UnicodeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass
