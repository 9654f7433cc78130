import io
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import c2pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtendedKeyUsageOID

from forgeloc.imaging.io import encode_image
from forgeloc.provenance.content_credentials import OFFLINE_SETTINGS
from helpers import make_image


@pytest.fixture
def server():
    """A loopback HTTP server that records the paths of its requests."""

    class Handler(BaseHTTPRequestHandler):
        def record_request(self):
            self.server.paths.append(self.path)
            self.send_error(404)

        do_GET = do_POST = record_request  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.paths = []
        http_server.url = f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def create_certificate_chain(key, ocsp_url):
    """Return the PEM chain of a signing certificate for `key`, issued by a new authority."""
    root_key = ec.generate_private_key(ec.SECP256R1())
    root_name = x509.Name.from_rfc4514_string("CN=Test Root,O=Test")
    signer_name = x509.Name.from_rfc4514_string("CN=Test Signer,O=Test")
    now = datetime.now(UTC)
    ocsp = x509.AccessDescription(
        AuthorityInformationAccessOID.OCSP, x509.UniformResourceIdentifier(ocsp_url)
    )
    chain = ""
    for name, subject_key, is_root in ((signer_name, key, False), (root_name, root_key, True)):
        public_key = subject_key.public_key()
        builder = x509.CertificateBuilder(root_name, name, public_key, x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
        for extension in (
            x509.BasicConstraints(is_root, None),
            x509.KeyUsage(True, False, False, False, False, is_root, is_root, False, False),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.EMAIL_PROTECTION]),
            x509.SubjectKeyIdentifier.from_public_key(public_key),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()),
            x509.AuthorityInformationAccess([ocsp]),
        ):
            builder = builder.add_extension(extension, critical=False)
        certificate = builder.sign(root_key, hashes.SHA256())
        chain += certificate.public_bytes(serialization.Encoding.PEM).decode()
    return chain


@pytest.fixture
def sign_image(server):
    """A function that returns a signed image file. Its certificate names `server` for OCSP."""

    def sign(source_type, suffix=".jpg", is_remote=False):
        key = ec.generate_private_key(ec.SECP256R1())
        action = {
            "action": "c2pa.created",
            "digitalSourceType": f"http://cv.iptc.org/newscodes/digitalsourcetype/{source_type}",
        }
        manifest = {"assertions": [{"label": "c2pa.actions", "data": {"actions": [action]}}]}
        signer = c2pa.Signer.from_callback(
            lambda data: key.sign(data, ec.ECDSA(hashes.SHA256())),
            c2pa.C2paSigningAlg.ES256,
            create_certificate_chain(key, f"{server.url}/ocsp"),
        )
        builder = c2pa.Builder(manifest, context=c2pa.Context.from_dict(OFFLINE_SETTINGS))
        if is_remote:
            builder.set_remote_url(f"{server.url}/manifest.c2pa")
            builder.set_no_embed()
        source, output = io.BytesIO(encode_image(make_image(0), suffix)), io.BytesIO()
        builder.sign(signer, suffix[1:], source, output)
        return output.getvalue()

    return sign
