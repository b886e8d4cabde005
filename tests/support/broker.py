"""A real Kafka broker for tests and benchmarks, run by deploy/kafka/start."""

import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

START_SCRIPT = Path(__file__).parents[2] / "deploy" / "kafka" / "start"
USER, PASSWORD = "tester", "correct-horse-9"


def find_free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, timeout_seconds=240):
    """Poll `condition` until it is true, and return its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.02)
    return value


class TcpProxy(socketserver.ThreadingTCPServer):
    """A proxy for a local port. While `is_partitioned`, it drops bytes; afterwards it resets the affected connections.

    `upload_bytes_per_second` limits what each connection sends to the broker.
    """

    daemon_threads, is_partitioned, upload_bytes_per_second = True, False, None

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self._target_port = self.server_address[1], target_port
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target_port)) as broker:
            has_dropped_bytes = False
            while self.is_partitioned or not has_dropped_bytes:
                for endpoint in select.select([request, broker], [], [], 0.2)[0]:
                    if not (data := endpoint.recv(1 << 16)):
                        return
                    if not (has_dropped_bytes := has_dropped_bytes or self.is_partitioned):
                        (broker if endpoint is request else request).sendall(data)
                    if endpoint is request and (rate := self.upload_bytes_per_second):
                        time.sleep(len(data) / rate)

    def close(self):
        self.shutdown()
        self.server_close()


class Broker:
    """With `secure`, it also offers SASL over TLS behind `proxy`, with a self-signed certificate in `ca_file`.

    `options` are further arguments of deploy/kafka/start.
    """

    def __init__(self, directory, secure=False, options=()):
        self.directory, self.ca_file = directory, directory / "certificate.pem"
        self.port, self.secure_port = find_free_ports(2)
        self.proxy = TcpProxy(self.secure_port)
        self.address, self.secure_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{self.proxy.port}"
        self._options = [*(self._build_secure_options(self.secure_port) if secure else []), *options]

    def start(self):
        self.launch()
        self.wait_until_listening()

    def launch(self):
        command = [sys.executable, START_SCRIPT, "--port", str(self.port), "--dir", self.directory, "--heap", "320m"]
        with (self.directory / "output.txt").open("ab") as output:
            self.process = subprocess.Popen([*command, *self._options], stdout=output, stderr=output)

    def wait_until_listening(self):
        wait_until(self._is_listening)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        self.proxy.close()

    def build_tool_command(self, name):
        """Return the command that runs Kafka's tool `name`."""
        classpath = subprocess.check_output([sys.executable, START_SCRIPT, "--classpath"], text=True).strip()
        return ["java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", classpath, f"org.apache.kafka.tools.{name}"]

    def _is_listening(self):
        assert self.process.poll() is None, (self.directory / "output.txt").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _build_secure_options(self, port):
        key, keystore = self.directory / "key.pem", self.directory / "keystore.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*request.split(), "-keyout", key, "-out", self.ca_file], check=True, capture_output=True)
        keystore.write_text(key.read_text() + self.ca_file.read_text())
        jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config=org.apache.kafka.common.security.{} required{};".format
        settings = [
            f"advertised.listeners=PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={keystore}",
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            jaas("plain", "plain.PlainLoginModule", f' user_{USER}="{PASSWORD}"'),
            *(jaas(f"scram-sha-{bits}", "scram.ScramLoginModule", "") for bits in (256, 512)),
        ]
        return [f"--listen=SASL_SSL={port}", *(f"--set={setting}" for setting in settings)]
