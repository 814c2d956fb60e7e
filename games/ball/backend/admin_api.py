"""A client of hushnet's admin API, generated at run time from admin.proto."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

# A call that changes an area answers once the change is durable, which can take about 5 s.
DEADLINE_SECONDS = 20

sys.path.append(str(Path(__file__).resolve().parents[3] / "proto"))
_generated: Any = grpc.protos_and_services("hushnet/v1/admin.proto")
messages, services = _generated


class Admin:
    """Without the event's CA certificate it speaks plaintext, which only loopback accepts."""

    def __init__(self, address: str, ca_certificate: Path | None) -> None:
        options: list[tuple[str, Any]] = [("grpc.max_reconnect_backoff_ms", 2000)]
        if ca_certificate:
            credentials = grpc.ssl_channel_credentials(ca_certificate.read_bytes())
            options.append(("grpc.ssl_target_name_override", "hushnet"))
            channel = grpc.secure_channel(address, credentials, options)
        else:
            channel = grpc.insecure_channel(address, options)
        self.stub = services.AdminStub(channel)
        token = os.environ.get("HUSHNET_ADMIN_TOKEN")
        self.headers = [("authorization", f"Bearer {token}")] if token else []

    def _call(self, method: Any, request: Any) -> None:
        method(request, metadata=self.headers, timeout=DEADLINE_SECONDS)

    def create_area(self, area: str, setup: str) -> None:
        self._call(self.stub.CreateArea, messages.CreateAreaRequest(area=area, setup=setup))

    def send_command(self, area: str, json: str, key: str) -> None:
        """A repeat with the same key applies only once."""
        self._call(self.stub.SendCommand, messages.SendCommandRequest(area=area, json=json, key=key))

    def watch_reports(self) -> Iterator[Any]:
        yield from self.stub.WatchReports(messages.WatchReportsRequest(), metadata=self.headers)

    def acknowledge(self, report_id: str) -> None:
        self._call(self.stub.AcknowledgeReports, messages.AcknowledgeReportsRequest(ids=[report_id]))
