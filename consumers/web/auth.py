"""Authentication, and the rejection of cross-origin requests."""

import hmac
import ipaddress
import re
import secrets
import time
from pathlib import Path

from aiohttp import web

from ...state import UsageError
from ...state.common.unicode import replace_surrogates
from .client import KEY_HEADER
from .responses import HttpError
from .token_file import TOKEN_FILE, load_or_create_token

MIN_TOKEN_LENGTH = 16
SESSION_PATH = "/session"
SIGN_IN_CODE_SECONDS = 3600


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Authenticator:
    """Checks four credentials.

    The token and the key in `worker.json` allow everything. A session key, which the dashboard stores, allows
    only reading. A sign-in code is exchanged once for a session key, so a link in a log reveals no lasting secret.
    None is a cookie, because browsers send a host's cookies to all its ports, including other users' servers.
    """

    def __init__(self, host: str, directory: Path, token: str | None = None, no_auth: bool = False) -> None:
        if no_auth and token:
            raise UsageError("--no-auth conflicts with --token and HINSTREAM_TOKEN; give only one")
        if no_auth and not is_loopback(host):
            raise UsageError(f"--no-auth needs a loopback --host; other machines could reach {host or 'this one'}")
        if token and not (len(token) >= MIN_TOKEN_LENGTH and re.fullmatch("[!-~]+", token)):
            raise UsageError(
                f"the token must be at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces; "
                "set HINSTREAM_TOKEN, for instance to what `openssl rand -hex 16` prints"
            )
        self.token_path = None if token or no_auth else (directory / TOKEN_FILE).absolute()
        self.token = None if no_auth else token or load_or_create_token(directory)
        self.session_key = hmac.new((self.token or "").encode(), b"dashboard session", "sha256").hexdigest()
        self.key, self.response_key = secrets.token_urlsafe(), secrets.token_urlsafe()
        self._code_deadlines: dict[str, float] = {}

    def create_sign_in_code(self) -> str:
        """Return a new single-use code that expires after `SIGN_IN_CODE_SECONDS`."""
        now, code = time.monotonic(), secrets.token_urlsafe()
        self._code_deadlines = {
            old_code: deadline for old_code, deadline in self._code_deadlines.items() if deadline > now
        }
        self._code_deadlines[code] = now + SIGN_IN_CODE_SECONDS
        return code

    def has_key(self, request: web.Request) -> bool:
        """Return whether `request` has the key in `worker.json`."""
        return _is_equal(request.headers.get(KEY_HEADER, ""), self.key)

    def can_read(self, request: web.Request) -> bool:
        """Return whether `request` has a credential that allows reading."""
        return self._can_write(request) or _is_equal(_get_bearer_token(request), self.session_key)

    def authorize_request(self, request: web.Request, is_public: bool, is_write: bool) -> None:
        """Raise `HttpError` unless `request` may use a route with the properties `is_public` and `is_write`."""
        if KEY_HEADER in request.headers:
            if not self.has_key(request):
                raise HttpError(421, "this is not the worker that the key belongs to")
            return
        host = request.headers.get("Host", "localhost").lower()
        # A page can point its own name at 127.0.0.1, but then cannot know the token.
        if self.token is None and not is_loopback(_strip_port(host).strip("[]")):
            raise HttpError(403, "with --no-auth, the worker accepts only the Host localhost or a loopback address")
        if _is_cross_origin(request, host):
            raise HttpError(403, "pages from other sites may not use this worker")
        if is_public or self._can_write(request) or (request.path == SESSION_PATH and self._redeem_code(request)):
            return
        if not self.can_read(request):
            source = f"the file `{TOKEN_FILE}` in its directory" if self.token_path else "HINSTREAM_TOKEN or --token"
            message = f"this worker needs the header `Authorization: Bearer TOKEN`, with the token from {source}"
            raise HttpError(401, message, {"WWW-Authenticate": "Bearer"})
        if is_write:
            raise HttpError(403, f"a dashboard session is read-only; {request.path} needs the token")

    def _can_write(self, request: web.Request) -> bool:
        return self.token is None or self.has_key(request) or _is_equal(_get_bearer_token(request), self.token)

    def _redeem_code(self, request: web.Request) -> bool:
        return time.monotonic() < self._code_deadlines.pop(_get_bearer_token(request), 0)


def _is_cross_origin(request: web.Request, host: str) -> bool:
    # Browsers set this header themselves, so it is reliable whatever a proxy has done to `Host`.
    if (fetch_site := request.headers.get("Sec-Fetch-Site")) == "same-origin":
        return False
    if (origin := request.headers.get("Origin")) is None:
        # A script or an image has no Origin. Following a link to the dashboard is harmless.
        return fetch_site in ("cross-site", "same-site") and request.path != "/"
    # Browsers omit Sec-Fetch-Site over plain HTTP, except to loopback. A proxy may have dropped the port from `Host`.
    scheme, _, authority = origin.lower().partition("://")
    is_same_host = scheme in ("http", "https") and host in (authority, _strip_port(authority))
    return fetch_site in ("cross-site", "same-site") or not is_same_host


def _strip_port(authority: str) -> str:
    host, _, port = authority.rpartition(":")
    return host if host and port.isdigit() else authority


def _get_bearer_token(request: web.Request) -> str:
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


def _is_equal(credential: str, secret: str) -> bool:
    return hmac.compare_digest(replace_surrogates(credential).encode(), secret.encode())
