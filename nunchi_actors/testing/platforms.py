"""How the transport checks reach a chat service."""

from collections.abc import Sequence

from nunchi_actors.ports import Agent, Transport


class Platform:
    """Your chat service with one room, as the checks drive it. Override the first three."""

    def transport(self, agent: Agent) -> Transport:
        """The transport under test, with `agent` seated in the room."""
        raise NotImplementedError

    async def say(self, text: str) -> None:
        """A person writes a new message."""
        raise NotImplementedError

    def posts(self) -> Sequence[str]:
        """The text of every post by the agent that the service has stored."""
        raise NotImplementedError

    def replied_to(self) -> str | None:
        """Optional. The text of the message to which the agent's latest post is a reply, if any."""
        raise Unsupported

    def refuse_next_post(self) -> None:
        """Optional. The service turns the next post down for good, and says so."""
        raise Unsupported

    def lose_next_acknowledgement(self) -> None:
        """Optional. The service stores the next post, and its answer never arrives."""
        raise Unsupported


class Unsupported(NotImplementedError):
    """An optional method is missing, so its check is skipped."""
