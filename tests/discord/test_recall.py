"""What is recalled across a server's channels, private threads and direct messages."""

import nunchi_actors as nunchi
from nunchi_actors.testing.discord import open_discord

from .harness import seated


async def test_only_what_stands_in_a_shared_channel_is_recalled_elsewhere(tmp_path):
    async with open_discord() as discord:
        shared, unlisted = discord.add_channel("help"), discord.add_channel("staff")
        direct, private = discord.direct_channel(), discord.add_thread("mods", private=True)
        memory = nunchi.Memory(shared_rooms=[shared.id, direct.id, private.id])
        options = {"rooms": discord.guild.id, "direct_messages": discord.user.id}
        async with seated(discord, tmp_path, agent={"memory": memory}, **options) as scene:

            async def recalled(channel):
                await scene.wake_for(discord.say("when is the installer freeze?", channel=channel))
                return [hit.text for hit in scene.script.turns[-1].recalled]

            for number, channel in enumerate((direct, private, unlisted, shared)):
                said = discord.say(f"the installer freeze is on day {number}", channel=channel)
                await scene.wake_for(said)
            assert await recalled(discord.channel) == [said.content]
            discord.delete(said)
            await scene.look(shared)
            assert await recalled(discord.add_channel("new")) == []
