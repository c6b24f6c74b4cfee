"""The console in headless Chromium, served by the installed command."""

import asyncio
import re
import shutil
from unittest.mock import patch

import pytest
from playwright.sync_api import expect, sync_playwright

from nunchi_actors.testing.discord import discord_in_thread
from nunchi_actors.testing.discord.model import CATEGORY
from tests.cli.stage import Stage, agent
from tests.support.command import PATIENCE_SECONDS
from tests.support.needs import need
from tests.web.site import NOISE, Site

pytestmark = pytest.mark.heavy
expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    need(chromium, "chromium is not on PATH; .ci/install-chromium installs it")
    # Once a Discord test has imported trio-asyncio, new loops are of a kind that Playwright breaks.
    with (
        patch("asyncio.new_event_loop", asyncio.SelectorEventLoop),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a link in a browser of its own. No page may fail, or ask any other server."""
    contexts, faults = [], []

    def visit(link, **options):
        contexts.append(browser.new_context(**options))
        page, home = contexts[-1].new_page(), link.partition("#")[0]
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
        page.goto(link)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def site(tmp_path):
    with Site().serving(tmp_path) as site, site.running():
        yield site


def say(page, text, author="zoe"):
    page.get_by_label("Your name").fill(author)
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_have_value("")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_people_chat_and_see_what_attention_decided(site, visit):
    operator, guest = visit(site.operator_link), visit(site.chat_link)
    say(guest, "lunch at one?", "sam")
    for page in (operator, guest):
        expect(page.locator(".mark")).to_have_text(f"SUPPRESS Vigil was not woken {NOISE}")
        assert "token" not in page.url
    say(operator, "Vigil, repeat it works")
    for page in (operator, guest):
        expect(page.locator(".message.agent .text")).to_have_text("it works")
        expect(page.locator(".mark").last).to_contain_text("WAKE Vigil replied addressed")
    expect(button(guest, "Stop all")).to_be_hidden()

    site.process.send({"room": "ops", "author": "ada", "text": "Vigil, repeat over stdio"})
    expect(operator.locator(".turn")).to_have_count(3)
    operator.locator(".room .name", has_text="ops").click()
    expect(operator.locator(".turn")).to_have_count(1)
    expect(operator.locator(".turn")).to_contain_text("ada: Vigil, repeat over stdio")
    expect(operator.locator(".figures")).to_have_text(re.compile("committed at .* · 220 tokens"))
    expect(operator.locator(".track .commit")).to_be_visible()
    operator.locator("#tree summary", has_text="vigil in ops").click()
    expect(operator.locator("#tree").get_by_text("executor").last).to_be_visible()


@pytest.mark.slow
def test_a_write_is_shown_exactly_and_happens_only_on_approval(site, visit, tmp_path):
    content, written = "pay \u202e01\u200b\x1b[2J <b>now</b>", tmp_path / "workspace/notes/a.md"
    page = visit(site.operator_link)
    say(page, "Vigil, save something else")
    button(page, "Deny").click()
    expect(page.locator(".mark")).to_contain_text("was denied")
    expect(page.locator(".approval")).to_have_count(0)

    say(page, f"Vigil, save {content}")
    shown = ["notes/a.md", "pay U+202E01U+200BU+001B[2J <b>now</b>"]
    expect(page.locator(".operation pre")).to_have_text(shown)
    expect(page.locator(".approval")).to_contain_text("hidden characters")
    assert not written.exists()
    button(page, "Approve").press("Enter")
    expect(page.locator(".message.agent .text")).to_have_text("It is saved.")
    assert written.read_text(encoding="utf-8") == content
    expect(page.locator(".approval")).to_have_count(0)


@pytest.mark.slow
def test_an_approver_can_read_all_of_a_long_request(site, visit):
    page = visit(site.operator_link)
    say(page, f"Vigil, save {'these words ' * 100}but not before Friday")
    request = page.locator(".approval blockquote")
    assert request.inner_text().endswith("but not before Friday")
    request.press("End")
    is_at_end = "box => box.scrollTop + box.clientHeight >= box.scrollHeight - 1"
    site.process.wait_for(lambda: request.evaluate(is_at_end))


@pytest.mark.slow
def test_stop_ends_a_turn_and_pause_starts_none(site, visit):
    page = visit(site.operator_link)
    say(page, "Vigil, ponder")
    site.process.wait_for(site.pondering.is_set)
    expect(page.locator("#running")).to_contain_text("zoe: Vigil, ponder")
    expect(page.locator("#running")).to_contain_text("The agent is composing")
    button(page, "Stop this turn").click()
    expect(page.locator(".mark")).to_contain_text("Vigil was stopped")
    expect(page.locator("#running")).to_be_empty()
    site.released.set()

    button(page, "Pause web-console").press("Enter")
    expect(button(page, "Resume web-console")).to_be_focused()
    expect(page.locator("#presence")).to_contain_text("Vigil is paused")
    say(page, "Vigil, repeat while paused")
    button(page, "Resume web-console").click()
    expect(page.locator("#presence")).to_be_empty()
    say(page, "Vigil, repeat back again")
    expect(page.locator(".message.agent .text")).to_have_text(["back again"])
    expect(page.locator(".turn .line .tag")).to_have_text(["sent", "cancelled"])


@pytest.mark.slow
def test_a_long_paste_is_refused_with_the_limit_and_kept(site, visit):
    page, paste = visit(site.chat_link), "a long log line " * 5000
    page.get_by_label("Your name").fill("zoe")
    page.get_by_label("Message", exact=True).fill(paste)
    page.keyboard.press("Enter")
    expect(page.locator("#chat-problem")).not_to_be_empty()
    assert "8,000 characters" in page.locator("#chat-problem").inner_text()
    expect(page.get_by_label("Message", exact=True)).to_have_value(paste)


@pytest.mark.slow
def test_markup_stays_text_and_a_phone_never_scrolls_sideways(site, visit):
    markup = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
    page = visit(site.operator_link, viewport={"width": 320, "height": 640}, has_touch=True)
    site.process.send({"room": markup, "author": markup, "text": f"Vigil, repeat {markup}"})
    say(page, f"Vigil, repeat {markup}", "<u>zoe</u>")
    expect(page.locator(".message.agent .text")).to_have_text(markup)
    say(page, f"Vigil, save {markup}{'w' * 500}")
    expect(page.locator(".approval")).to_have_count(1)
    expect(page.locator(".turn")).to_have_count(3)
    for view in ("chat", "turns", "approvals", "system"):
        page.locator(f"#tabs [data-view={view}]").tap()
        expect(page.locator(f"#{view}")).to_be_visible()
        expect(page.locator(f"#{view}")).to_contain_text(markup)
        for box in page.locator("html, #system, #activity, #scroll").all():
            assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), view
    assert page.locator("main :is(img, script, u)").count() == 0
    page.get_by_role("button", name="Reload").tap()
    expect(page.locator("body")).to_contain_text("No setting has changed")


@pytest.mark.slow
def test_by_keyboard_alone_and_across_a_restart(tmp_path, visit):
    environment = {"NUNCHI_WEB_CHAT_TOKEN": "a+chosen/token=="}
    with Site().serving(tmp_path) as site:
        with site.running(**environment):
            page = visit(site.chat_link, color_scheme="dark")
            keys = page.keyboard
            expect(page.get_by_label("Token")).to_be_focused()
            keys.type("a-guess\n")
            expect(page.locator("#sign-in")).to_contain_text("not valid")
            keys.type("a+chosen/token==\n")
            expect(page.get_by_label("Your name")).to_be_focused()
            keys.type("vigil")
            keys.press("Tab")
            keys.type("first\n")
            expect(page.locator("#composer")).to_contain_text("is an agent")
            keys.press("Shift+Tab")
            keys.type("zoe\n")
            expect(page.locator(".mark")).to_have_count(1)
            expect(page.get_by_label("Message", exact=True)).to_be_focused()
            for key in ("Shift+Tab", "Shift+Tab", "ArrowUp", "Enter"):
                keys.press(key)
            keys.type("second\n")
            expect(page.locator(".message blockquote")).to_have_text("zoe first")
        expect(page.locator("#health")).to_have_text("Reconnecting")
        with site.running(site.port, **environment):
            expect(page.locator("#health")).to_have_text("Connected")
            expect(page.locator(".message .text")).to_have_text(["first", "second"])
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 22)")
    page.get_by_label("Switch between light and dark").press("Enter")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 247)")


def test_a_room_under_a_paused_category_shows_as_paused(tmp_path, visit):
    with discord_in_thread() as discord:
        category = discord.add_channel("help", type=CATEGORY)
        channel = discord.add_channel("builds", category=category)
        transport = f'kind = "discord"\nrooms = ["{category.id}"]'
        site = Site()
        site.stage = Stage(tmp_path, agent(transport=transport), **discord.environment())
        with site.running():
            discord.say("hi", channel=channel)
            page = visit(site.operator_link)
            expect(button(page, f"Pause {channel.id}")).to_be_visible()
            site.stage.run("pause", "--room", category.id)
            expect(button(page, f"Resume {channel.id}")).to_be_visible()
