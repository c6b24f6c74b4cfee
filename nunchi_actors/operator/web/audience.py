"""The pages that are open. What only operators may know goes through `tell_operators`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nunchi_actors.transports.websocket.peers import Parcel, Peer

Document = Mapping[str, Any]


class Audience:
    def __init__(self) -> None:
        self._is_operator: dict[Peer, bool] = {}

    @property
    def is_empty(self) -> bool:
        return not self._is_operator

    @property
    def has_operators(self) -> bool:
        return any(self._is_operator.values())

    @contextmanager
    def including(self, peer: Peer, *, is_operator: bool) -> Iterator[None]:
        self._is_operator[peer] = is_operator
        try:
            yield
        finally:
            del self._is_operator[peer]

    def tell_all(self, document: Document, *, to_operators: Document | None = None) -> None:
        """Operators get `to_operators` instead, if it is given."""
        public = json.dumps(document)
        private = json.dumps(to_operators) if to_operators else public
        for peer, is_operator in self._is_operator.items():
            peer.offer(private if is_operator else public)

    def tell_operators(self, document: Document) -> None:
        text = json.dumps(document)
        for peer, is_operator in self._is_operator.items():
            if is_operator:
                peer.offer(text)


def tell(peer: Peer, document: Document) -> Parcel:
    return peer.offer(json.dumps(document))
