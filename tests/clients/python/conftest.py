"""Fixtures for the deployment that the environment names: see examples/python/connect.py."""

from uuid import uuid4

import pytest
from serialock import Serialock

from connect import connect


@pytest.fixture(scope="session")
def client():
    return connect()


@pytest.fixture(scope="session")
def serialock(client):
    with Serialock(client) as serialock:
        yield serialock


@pytest.fixture
def key():
    """A new key. It is a hash tag, so keys that start with it are in one slot."""
    return f"{{{uuid4()}}}"


@pytest.fixture
def get_info(client):
    """Returns one field of `LOCK.INFO` or `JOB.INFO`, or None if the key does not exist."""

    def get_field(command, key, field):
        reply = client.execute_command(command, key) or {}
        fields = (
            reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
        )
        value = fields.get(field.encode())
        return value.decode() if isinstance(value, bytes) else value

    return get_field
