"""The gateway: HELLO, heartbeats, IDENTIFY, RESUME with replay, and ways for it all to fail."""

import json
import math
import zlib
from contextlib import suppress

import trio
from trio_websocket import ConnectionClosed, WebSocketConnection, WebSocketRequest

from .model import CONTENT_INTENT, MEMBERS_INTENT, Json, Session
from .world import World

HEARTBEAT, IDENTIFY, RESUME, RECONNECT, INVALID_SESSION, HELLO, ACK = 1, 2, 6, 7, 9, 10, 11


class Gateway:
    """Accepts websocket connections, and records what they asked for."""

    def __init__(self, world: World, heartbeat_seconds: float) -> None:
        self.world = world
        self.heartbeat_seconds = heartbeat_seconds
        self.url = ""
        self.is_down = False
        self.attempts = 0
        self.identifies: list[Json] = []
        self.resumes: list[Json] = []
        self.connections: set[GatewayConnection] = set()

    async def handle(self, request: WebSocketRequest) -> None:
        self.attempts += 1
        with suppress(ConnectionClosed, trio.BrokenResourceError):
            if self.is_down:
                # Or the client tries again on a connection that nobody serves any more.
                await request.reject(503, extra_headers=[(b"connection", b"close")], body=b"down")
                return
            compressed = "compress=zlib-stream" in request.path
            connection = GatewayConnection(self, await request.accept(), compressed)
            self.connections.add(connection)
            try:
                await connection.run()
            finally:
                self.connections.remove(connection)


class GatewayConnection:
    """One bot's websocket."""

    def __init__(self, gateway: Gateway, socket: WebSocketConnection, compressed: bool) -> None:
        self.session: Session | None = None
        self.is_frozen = False  # The socket stays open, and nothing more comes out of it.
        self._gateway = gateway
        self._socket = socket
        self._zlib = zlib.compressobj() if compressed else None
        self._out, self._frames = trio.open_memory_channel[Json | str | int](math.inf)

    def send(self, frame: Json | str) -> None:
        if not self.is_frozen:
            self._out.send_nowait(frame)

    def close(self, code: int) -> None:
        self.is_frozen = True
        self._out.send_nowait(code)

    async def run(self) -> None:
        interval = self._gateway.heartbeat_seconds * 1000
        self.send({"op": HELLO, "d": {"heartbeat_interval": interval}})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            try:
                while True:
                    start = self._receive(json.loads(await self._socket.get_message()))
                    if start is not None and self.session:
                        nursery.start_soon(self._relay, self.session, start)
            except ConnectionClosed as closed:
                is_farewell = closed.reason is not None and closed.reason.code in (1000, 1001)
                if self.session and is_farewell and not self.is_frozen:
                    self._gateway.world.sessions.pop(self.session.id, None)
            nursery.cancel_scope.cancel()

    async def _write(self) -> None:
        with suppress(ConnectionClosed):
            async for frame in self._frames:
                if isinstance(frame, int):
                    await self._socket.aclose(frame)
                    return
                text = frame if isinstance(frame, str) else json.dumps(frame)
                if self._zlib is None:
                    await self._socket.send_message(text)
                else:
                    packed = self._zlib.compress(text.encode())
                    await self._socket.send_message(packed + self._zlib.flush(zlib.Z_SYNC_FLUSH))

    async def _relay(self, session: Session, sequence: int) -> None:
        while True:
            for frame in session.after(sequence):
                self.send(frame)
            sequence = session.sequence
            await session.grown.wait()

    def _receive(self, frame: Json) -> int | None:
        """If the frame opens a session, returns the sequence number to go on from."""
        if frame["op"] == HEARTBEAT:
            self.send({"op": ACK})
        elif frame["op"] == IDENTIFY:
            return self._identify(frame["d"])
        elif frame["op"] == RESUME:
            return self._resume(frame["d"])
        return None

    def _identify(self, data: Json) -> int | None:
        self._gateway.identifies.append(data)
        world, intents = self._gateway.world, data.get("intents", 0)
        shard_id, shard_count = data.get("shard", (0, 1))
        bot = world.bot_with(data.get("token"))
        if bot is None:
            self.close(4004)
        elif not 0 <= shard_id < shard_count:
            self.close(4010)
        elif (intents & CONTENT_INTENT and not bot.message_content_intent) or (
            intents & MEMBERS_INTENT and not bot.members_intent
        ):
            self.close(4014)
        else:
            bot.sessions_left -= 1
            session = Session(world.new_id(), bot, intents, (shard_id, shard_count))
            self.session = world.sessions[session.id] = session
            guilds = [guild for guild in world.guilds.values() if session.serves(guild)]
            ready = {
                "v": 10,
                "user": bot.payload(),
                "guilds": [{"id": guild.id, "unavailable": True} for guild in guilds],
                "session_id": session.id,
                "resume_gateway_url": self._gateway.url,
                "application": {"id": bot.id, "flags": bot.flags},
            }
            session.push("READY", ready)
            for guild in guilds:
                session.push("GUILD_CREATE", world.guild_created(guild, bot))
            return 0
        return None

    def _resume(self, data: Json) -> int | None:
        self._gateway.resumes.append(data)
        world = self._gateway.world
        session = world.sessions.get(data.get("session_id") or "")
        if world.bot_with(data.get("token")) is None:
            self.close(4004)
        elif session is None:
            self.send({"op": INVALID_SESSION, "d": False})
        else:
            self.session = session
            session.push("RESUMED", {})
            return int(data.get("seq") or 0)
        return None
