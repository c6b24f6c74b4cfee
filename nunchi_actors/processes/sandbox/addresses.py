"""A host and a port, in the one spelling in which they are compared and recorded."""

import ipaddress
import re
from typing import Self
from urllib.parse import urlsplit

from attrs import frozen

from nunchi_actors.rules.hosts import is_loopback

_AUTHORITY = re.compile(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5})")
_PORTS = {"http": 80, "https": 443}


@frozen(order=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, authority: str) -> Self:
        """From `host:port`. Raises `ValueError`, which quotes nothing."""
        found = _AUTHORITY.fullmatch(authority)
        if not found or not 0 < int(found[2]) < 65536:
            raise ValueError("not host:port")
        host = found[1].lower()
        if host.startswith("["):
            host = str(ipaddress.IPv6Address(host[1:-1]))
        return cls(host, int(found[2]))

    @classmethod
    def of_url(cls, url: str) -> Self:
        parts = urlsplit(url)
        if parts.scheme not in _PORTS:
            raise ValueError("not an http or https URL")
        authority = parts.netloc.rpartition("@")[2]
        has_port = ":" in authority.rpartition("]")[2]
        return cls.parse(authority if has_port else f"{authority}:{_PORTS[parts.scheme]}")

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
