"""Local servers that receive what Headrace sends: real SMTP, and HTTP for alerts."""

import asyncio
import datetime as dt
import email
import email.policy
import ipaddress
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.smtp import SMTP, AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST, USER, PASSWORD = "127.0.0.1", "robot@example.com", "mail-s3cret"


def make_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), dt.datetime.now(dt.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), dt.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), False)
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "cert.pem", folder / "key.pem"


class MailServer:
    """aiosmtpd on a free port. With "starttls" or "ssl" it takes mail only after encryption and a login."""

    def __init__(self, loop, folder, security):
        certificate, key = make_certificate(folder)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
        options = {"hostname": "test", "authenticator": self.authenticate, "auth_require_tls": security != "ssl"}
        if security == "starttls":
            options |= {"tls_context": tls, "require_starttls": True}
        self.mails, self.security, self._options, self._connections = [], security, options, []
        starting = loop.create_server(self._accept, HOST, 0, ssl=tls if security == "ssl" else None)
        self.server = asyncio.run_coroutine_threadsafe(starting, loop).result()
        self.port = self.server.sockets[0].getsockname()[1]
        self.env = {"HEADRACE_SMTP_HOST": HOST, "HEADRACE_SMTP_PORT": str(self.port), "SSL_CERT_FILE": str(certificate)}
        if security == "plain":
            self.env["HEADRACE_SMTP_STARTTLS"] = "false"
        else:
            self.env |= {"HEADRACE_SMTP_USER": USER, "HEADRACE_SMTP_PASSWORD": PASSWORD}
            self.env["HEADRACE_SMTP_SSL"] = str(security == "ssl").lower()

    def _accept(self):
        self._connections.append(SMTP(self, **self._options))
        return self._connections[-1]

    def close(self):
        """A connection that outlived its loop would raise when it is collected, in the middle of another test."""
        self.server.close()
        for connection in self._connections:
            if connection.transport:
                connection.transport.abort()

    def authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login.decode(), given.password.decode()) == (USER, PASSWORD), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@") or not (session.authenticated or self.security == "plain"):
            return "550 refused"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients, mail.text = envelope.rcpt_tos, mail.get_body().get_content()
        self.mails.append(mail)
        return "250 OK"


@pytest.fixture
def mail_server(tmp_path):
    """Call it with "plain", "starttls" or "ssl"."""
    runner, started = asyncio.Runner(loop_factory=asyncio.new_event_loop), []
    loop = runner.get_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def start(security):
        started.append(MailServer(loop, tmp_path, security))
        return started[-1]

    yield start
    for each in started:
        loop.call_soon_threadsafe(each.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    runner.close()


@pytest.fixture
def receiver():
    """Takes Apprise's `json://` alerts at `url`, into `alerts`. Any other path is refused."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/hook":
                server.alerts.append(body)
            self.send_response(200 if self.path == "/hook" else 403)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.alerts, server.url = [], f"json://{HOST}:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
