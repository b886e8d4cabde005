"""Signing in to the dashboard."""

from typing import Annotated

from msgspec import Struct

from ...queries.declaration import describe_field
from ..auth import SESSION_PATH
from ..context import ServerContext, route


class Session(Struct):
    key: Annotated[str, describe_field("A bearer token that allows only reading. It is valid until the token changes.")]


class SignInLink(Struct):
    url: str


@route("POST", SESSION_PATH)
async def create_session(site: ServerContext) -> Session:
    """Exchange the bearer token, which may be the code of a sign-in link, for a read-only key."""
    return Session(site.auth.session_key)


@route("POST", "/sign-in-link", writes=True)
async def create_sign_in_link(site: ServerContext) -> SignInLink:
    """Create a link that signs one browser in to the dashboard, within an hour."""
    return SignInLink(site.create_sign_in_link())
