"""`python -m nunchi_actors.testing.discord`: try a bot by hand, with no Discord account."""

import sys
import threading
from contextlib import suppress
from typing import Any

from nunchi_actors.rules.text import visible

from .standin import discord_in_thread


def main() -> None:
    with discord_in_thread(rate_limit=(5, 5.0)) as discord:
        print("In another terminal:\n")
        for name, value in discord.environment().items():
            print(f"  export {name}={value}")
        print(f"  nunchi-trio run --discord {discord.channel.id}\n")
        print(f"Then type here as zoe, or as 'sam: hello'. @{discord.bot.name} mentions the bot.")
        sys.stdout.flush()
        done = threading.Event()
        printer = threading.Thread(target=_print_posts, args=(discord, done))
        printer.start()
        try:
            with suppress(KeyboardInterrupt):
                _read_lines(discord)
        finally:
            done.set()
            printer.join()


def _read_lines(discord: Any) -> None:
    people = {discord.user.name: discord.user}
    for line in filter(None, map(str.strip, sys.stdin)):
        name, colon, text = line.partition(": ")
        if not (colon and name.isalnum()):
            name, text = discord.user.name, line
        if name not in people:
            people[name] = discord.add_user(name)
        discord.say(text.replace(f"@{discord.bot.name}", discord.bot.mention), author=people[name])


def _print_posts(discord: Any, done: threading.Event) -> None:
    shown = 0
    while not done.wait(0.05):
        for post in discord.posts[shown:]:
            shown += 1
            text = visible(post.content, keep="\n").replace("\n", "\n  ")
            print(f"{post.author.name}: {text}", flush=True)


if __name__ == "__main__":
    main()
