"""The parts of a transport that are the same on every chat platform.

    platform -> inbox -> receiving -> Room        Outlet -> splitting -> sending -> platform

Ids are opaque strings here. A platform need not keep a history, nor take an idempotency key.
"""
