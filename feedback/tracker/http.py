"""The HTTP client configuration that every adapter uses."""

import logging
import ssl

import httpx

from proposals.masking import register_secrets


def create_http_client(base_url: str, secrets: list[str], headers: dict[str, str] | None = None) -> httpx.Client:
    """Return a client that sends credentials only to `base_url`, and register `secrets` for masking."""
    for name in ("httpx", "httpcore", "gql"):  # these log every request, and headers when debugging
        logging.getLogger(name).setLevel(logging.WARNING)
    register_secrets(secrets)
    uses_tls = base_url.startswith("https:")
    return httpx.Client(
        base_url=base_url,
        headers=headers,
        timeout=httpx.Timeout(20, connect=5),
        follow_redirects=False,
        trust_env=uses_tls,  # over plain HTTP, a proxy could read the credential
        # Loading the certificate store takes 40 ms. An empty one still verifies, and so refuses, any TLS server.
        verify=uses_tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
