// The chat room: messages, what each agent made of them, and the composer.

import { byId, el, show, stored, words } from "./dom.js";
import { ask } from "./link.js";
import { steer } from "./system.js";
import { because, dispositionTag, moment, outcomePhrase, toneOf } from "./wording.js";

const KEPT_EVENTS = 500;
const HUES = 6;

const [author, text, scroll] = ["author", "text", "scroll"].map(byId);
let events = [];
let names = new Map();
let replyTo = null;
let isAtEnd = true;
let isSending = false;
let maxTextLength = Infinity;

export function start({ agents, chat }) {
  names = new Map(agents.map(({ id, name }) => [id, name]));
  events = chat.events;
  author.maxLength = chat.max_name_length;
  maxTextLength = chat.max_text_length;
  byId("company").replaceChildren("with ", words([...names.values()].join(", ")));
  byId("stop-chat").onclick = () => (steer("stop", chat.room), text.focus());
  // Not on a phone, where the keyboard would cover the room.
  const isUntouched = document.activeElement === document.body && !matchMedia("(pointer: coarse)").matches;
  if (isUntouched) (author.value ? text : author).focus();
  draw();
}

export function add(event) {
  events = [...events, { ...event, marks: [] }].slice(-KEPT_EVENTS);
  draw();
}

export function mark({ event_ids, mark }) {
  for (const event of events.filter(({ id }) => event_ids.includes(id))) {
    const at = event.marks.findIndex(({ request_id }) => request_id === mark.request_id);
    event.marks[at < 0 ? event.marks.length : at] = mark;
  }
  draw();
}

export function showSeats(seats) {
  const phrase = ({ away, paused, busy }) =>
    away ? "is out of order" : paused ? "is paused, and only listens" : busy && "is thinking…";
  const lines = seats.filter(phrase).map((seat) => `${names.get(seat.agent)} ${phrase(seat)}`);
  const isBusy = seats.some(({ busy }) => busy);
  if (byId("presence").textContent !== lines.join(" · ")) byId("presence").textContent = lines.join(" · ");
  byId("presence").classList.toggle("busy", isBusy);
  byId("stop-chat").hidden = !isBusy;
}

function draw() {
  const messages = new Map();
  for (const event of events) {
    if (event.type === "message") {
      const quoted = messages.get(event.reply_to_event_id);
      const quote = quoted && { author: quoted.author, text: quoted.text.slice(0, 200) };
      messages.set(event.id, { ...event, quote, reactions: [] });
    } else if (messages.has(event.target_event_id)) {
      const target = messages.get(event.target_event_id);
      target.reactions = target.reactions.filter((r) => r.author !== event.author || r.reaction !== event.reaction);
      if (event.operation === "add") target.reactions.push(event);
    }
  }
  show(byId("messages"), [...messages.values()], ({ id }) => id, drawMessage);
  followTheEnd();
}

function drawMessage(message) {
  const { author, is_agent, quote } = message;
  const hue = [...author].reduce((sum, character) => sum + character.codePointAt(0), 0) % HUES;
  return el(`li.message.${is_agent ? "agent" : `hue-${hue}`}`,
    el("span.avatar", { "aria-hidden": "true" }, [...author][0].toUpperCase()),
    el("div",
      el("p.byline",
        el("strong", words(author)),
        is_agent && el("span.tag.caps.accent", "agent"),
        moment(message.at),
        el("button.small.quiet", { "aria-label": `Reply to ${author}`, tabindex: -1, onclick: () => setReply(message) }, "Reply")),
      quote && el("blockquote", el("strong", words(quote.author)), " ", words(quote.text)),
      el("p.text", { dir: "auto" }, words(message.text)),
      message.reactions.map((r) => el("span.tag.reaction", words(r.reaction), " ", words(r.author))),
      message.marks.map(drawMark)));
}

function drawMark(mark) {
  return el("p.mark",
    dispositionTag(mark), " ",
    el(`span.verdict.${toneOf(mark.outcome)}`, words(names.get(mark.agent) ?? mark.agent), " ", outcomePhrase(mark)),
    " ", because(mark));
}

function setReply(message) {
  replyTo = message?.id ?? null;
  byId("replying").hidden = !message;
  if (message) byId("replying").firstChild.replaceChildren("Replying to ", words(message.author), ": ", words(message.text.slice(0, 200)));
  text.focus();
}

function followTheEnd() {
  if (isAtEnd) scroll.scrollTop = scroll.scrollHeight;
}

async function send(submission) {
  submission.preventDefault();
  if (isSending || !text.value.trim()) return;
  const draft = text.value;
  isSending = isAtEnd = true;
  try {
    // The process would say so too, but it hangs up on a frame far over the limit.
    if ([...draft].length > maxTextLength) throw new Error(`a message is 1 to ${maxTextLength.toLocaleString("en")} characters`);
    await ask("say", { author: author.value, text: draft, reply_to: replyTo ?? undefined });
    // Only what has been accepted is cleared, so neither a refusal nor fast typing loses a word.
    if (text.value.startsWith(draft)) text.value = text.value.slice(draft.length);
    stored("localStorage", "author", author.value);
    byId("chat-problem").replaceChildren();
    setReply(null);
  } catch (error) {
    byId("chat-problem").replaceChildren(words(error.message));
  }
  isSending = false;
}

author.value = stored("localStorage", "author") ?? "";
byId("composer").addEventListener("submit", send);
byId("replying").lastChild.addEventListener("click", () => setReply(null));
text.addEventListener("keydown", (press) => {
  if (press.key === "Escape") setReply(null);
  if (press.key === "Enter" && !press.shiftKey && !press.isComposing) {
    press.preventDefault();
    byId("composer").requestSubmit();
  }
});
// Arrow keys rather than Tab, so that a long history is one stop on the way to the composer.
scroll.addEventListener("keydown", (press) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[press.key];
  if (!step) return;
  press.preventDefault();
  const buttons = [...scroll.querySelectorAll("button")];
  const at = buttons.indexOf(document.activeElement);
  (at < 0 ? buttons.at(-1) : buttons[at + step])?.focus();
});
scroll.addEventListener("scroll", () => {
  isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 40;
});
new ResizeObserver(followTheEnd).observe(scroll);
