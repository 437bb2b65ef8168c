"""One authority and one certificate, which every part of a local control plane shares."""

import ipaddress
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

# No name under .invalid resolves, so only the gateway can answer for these.
DOMAIN = "k8s.sandbox.invalid"


@dataclass(frozen=True)
class Pki:
    """The certificate serves every endpoint, and as a client it is a cluster administrator."""

    ca: Path
    cert: Path
    key: Path

    @classmethod
    def ensure(cls, folder: Path) -> "Pki":
        """Load the files in `folder`, or make them. Of several processes that try at once, one wins."""
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "pki")
                draft.mkdir(mode=0o700)
                _generate(draft)
                with suppress(OSError):
                    draft.rename(folder)
        return cls(folder / "ca.pem", folder / "cert.pem", folder / "key.pem")

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        context.load_cert_chain(self.cert, self.key)
        return context

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


def _generate(folder: Path) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = x509.Name.from_rfc4514_string("CN=nodepools sandbox Kubernetes")
    now = datetime.now(UTC)

    def draft(subject: x509.Name, public: ec.EllipticCurvePublicKey) -> x509.CertificateBuilder:
        return (
            x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=3650))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
        )

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    hosts = [x509.DNSName(f"*.{DOMAIN}"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    drafts = {
        "ca.pem": draft(issuer, ca_key.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True),
        "cert.pem": draft(
            x509.Name.from_rfc4514_string("CN=sandbox-admin,O=system:masters"), key.public_key()
        ).add_extension(x509.SubjectAlternativeName(hosts), critical=False),
    }
    for name, builder in drafts.items():
        (folder / name).write_bytes(builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    )
