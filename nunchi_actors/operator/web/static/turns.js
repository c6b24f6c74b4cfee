// The timeline: the latest turns of every room, or of one, newest first.

import { byId, el, fold, show, toast, words } from "./dom.js";
import { ask } from "./link.js";
import { because, count, dispositionTag, duration, moment, toneOf } from "./wording.js";

const SHOWN_TURNS = 100;
const REMEMBERED_ROOMS = 100;
const STAGES = {
  attention: "Attention is judging",
  participant: "The agent is composing",
  effect: "Past the commit point, so it will finish",
};

const filter = byId("room-filter");
let turns = new Map();
let running = [];
let room = null;

/** The rooms that turns have named, so that a dormant room can still be chosen. */
export const knownRooms = new Set();
export const chosenRoom = () => room;

export async function choose(roomId) {
  room = roomId || null;
  filter.value = room ?? "";
  const mine = (turns = new Map());
  try {
    const stored = await ask("turns", { room });
    // What came live in the meantime is newer.
    if (turns === mine) add(stored.filter(({ request_id }) => !turns.has(request_id)));
  } catch (error) {
    toast(error.message);
  }
}

export function add(rows) {
  for (const turn of rows) {
    knownRooms.add(turn.room);
    if (knownRooms.size > REMEMBERED_ROOMS) knownRooms.delete(knownRooms.values().next().value);
    if (room === null || turn.room === room) turns.set(turn.request_id, turn);
  }
  const ordered = [...turns.values()].sort((a, b) => b.started_at - a.started_at);
  for (const turn of ordered.splice(SHOWN_TURNS)) turns.delete(turn.request_id);
  show(byId("timeline"), ordered, ({ request_id }) => request_id, drawTurn);
  showRunning(running);
  document.dispatchEvent(new Event("rooms-changed"));
}

export function showRunning(rows) {
  running = rows;
  // These are sampled, so a turn's end may have been told already.
  const shown = rows.filter((turn) => !turns.has(turn.request_id) && [null, turn.room].includes(room));
  shown.sort((a, b) => b.started_at - a.started_at);
  show(byId("running"), shown, ({ request_id }) => request_id, (turn) =>
    el("li.card", drawHead(turn, "running", "accent"), el("span.why.busy", `${STAGES[turn.stage]}…`)));
}

function drawHead({ agent, room, started_at, trigger }, status, tone) {
  return [
    el("span.line",
      el(`span.tag.dotted.${tone}`, status),
      el("span.seat", el("strong", words(agent)), " in ", words(room)),
      moment(started_at, { precise: true })),
    trigger && el("span.quote", words(trigger.author), ": ", trigger.text === null ? el("em", "deleted") : words(trigger.text)),
  ];
}

function drawTurn(turn) {
  const summary = el("summary",
    drawHead(turn, turn.outcome, toneOf(turn.outcome)),
    el("span.why", dispositionTag(turn), " ", because(turn)),
    drawBar(turn),
    el("span.figures", figures(turn).join(" · ")));
  return el("li.turn.card", fold(turn.request_id, false, summary, drawFacts(turn)));
}

function figures(turn) {
  const tokens = turn.input_tokens + turn.output_tokens;
  return [
    turn.total_ms !== null && duration(turn.total_ms),
    turn.committed_at_ms === null ? "nothing committed" : `committed at ${duration(turn.committed_at_ms)}`,
    tokens > 0 && count(tokens, "token"),
  ].filter(Boolean);
}

function drawBar({ attention_ms, participant_ms, committed_at_ms, total_ms }) {
  const share = (ms) => `${Math.min(100, (100 * ms) / (total_ms || 1))}%`;
  const span = (kind, from, length) => {
    if (from === null || length === null) return null;
    const part = el(`i.${kind}`);
    part.style.setProperty("--from", share(from));
    part.style.setProperty("--length", share(length));
    return part;
  };
  return el("span.track", { "aria-hidden": "true" },
    span("attention", 0, attention_ms),
    span("participant", attention_ms ?? 0, participant_ms),
    span("effect", committed_at_ms, total_ms - committed_at_ms),
    span("commit", committed_at_ms, 0));
}

function drawFacts(turn) {
  const stage = (name) => {
    const [ms, read, written] = ["ms", "input_tokens", "output_tokens"].map((key) => turn[`${name}_${key}`]);
    const tokens = read + written > 0 ? `, ${count(read, "token")} in, ${written.toLocaleString()} out` : "";
    return ms !== null && duration(ms) + tokens;
  };
  const facts = [
    ["Action", turn.action || turn.action_kind],
    ["Attention", stage("attention")],
    ["Agent", stage("participant")],
    ["Looked again", turn.looked_again && "yes: somebody spoke while it was composing"],
    ["Judged", turn.new_event_ids.length > 1 && `${count(turn.new_event_ids.length, "event")} together`],
    ["Trigger", turn.trigger_event_id],
    ["Receipts", `nunchi-trio why ${turn.request_id}`],
  ];
  return el("dl.facts", facts.map(([name, value]) => value && [el("dt", name), el("dd", words(value))]));
}

filter.addEventListener("change", () => choose(filter.value.trim()));
filter.addEventListener("input", () => filter.value || choose(null));
