// Waiting proposals, each with the exact operation that approving it would perform.

import { byId, el, exactly, hasUnseen, show, toast, words } from "./dom.js";
import { ask } from "./link.js";
import { count } from "./wording.js";

// A card that has only just come under the pointer was not what the click was meant for.
const STEADY_MS = 600;

const cards = new Map();
let wanted = [];
let isFetching = false;
let clockSkewMs = 0;
let movedAt = 0;
let shownIds = [];

export function start({ now }) {
  clockSkewMs = now * 1000 - Date.now();
}

export async function update(ids) {
  wanted = ids;
  for (const id of cards.keys()) if (!ids.includes(id)) cards.delete(id);
  draw();
  if (isFetching) return;
  isFetching = true;
  try {
    // One at a time: an operation can be large.
    for (let id; (id = wanted.find((candidate) => !cards.has(candidate))); draw()) {
      cards.set(id, await ask("approval", { id }));
    }
  } catch (error) {
    toast(error.message);
  }
  isFetching = false;
}

function draw() {
  const waiting = wanted.map((id) => cards.get(id)).filter(Boolean);
  const ids = waiting.map(({ id }) => id);
  if (ids.some((id, at) => at < shownIds.length && shownIds[at] !== id)) movedAt = performance.now();
  shownIds = ids;
  show(byId("cards"), ids, (id) => id, (id) => drawCard(cards.get(id)));
  for (const badge of document.querySelectorAll(".count")) badge.textContent = ids.length || "";
  document.title = `${ids.length ? `(${ids.length}) ` : ""}nunchi-trio`;
  tick();
}

function drawCard(card) {
  const fields = [...card.operation, ...card.details];
  const isOdd = [card.resource.id, ...fields.flatMap(({ key, text }) => [key, text])].some(hasUnseen);
  const button = (command, label, style) =>
    el(`button.${style}`, { disabled: !card.may_answer, onclick: (click) => answer(command, card, click) }, label);
  return el("li.approval.card",
    el("p.line", el("strong.capability", exactly(card.capability)), el("span.expiry", { "data-at": card.expires_at })),
    el("p",
      el("strong", words(card.agent)), " in ", words(card.room), ", for ", el("strong", exactly(card.requester_id)),
      card.requester_name && card.requester_name !== card.requester_id && [" (", words(card.requester_name), ")"],
      ", on ", el("code", exactly(card.resource.id))),
    el("blockquote", { tabindex: 0 }, words(card.origin_text)),
    el("dl.operation", card.operation.map(drawField)),
    card.details.length > 0 && [el("h3", "What was staged"), el("dl.operation", card.details.map(drawField))],
    isOdd && el("p.caution", "This contains hidden characters. They are spelled out above."),
    card.duplicate_risk && el("p.caution", "An earlier try may already have taken effect. Approving could do it twice."),
    !card.may_answer && el("p.caution", "The policy's approver_ids do not list local:operator, so you cannot answer here."),
    el("p.line",
      el("code.digest", { title: `SHA-256 of the operation: ${card.digest}` }, card.digest),
      button("deny", "Deny", ""),
      button("approve", "Approve", "primary")));
}

function drawField({ key, text, is_json }) {
  const lines = text.replace(/\n$/, "").split("\n").length;
  const isLong = lines > 1 || text.length > 80;
  const size = isLong && `${count(lines, "line")}, ${count(new TextEncoder().encode(text).length, "byte")}`;
  const mayScroll = lines > 12 || text.length > 600;
  return [
    el("dt", exactly(key), el("span.faint", [is_json && "JSON", size, mayScroll && "scroll for all of it"].filter(Boolean).join(", "))),
    el("dd", el("pre", { tabindex: isLong && 0 }, text ? exactly(text) : el("em.faint", "empty"))),
  ];
}

async function answer(command, card, click) {
  if (performance.now() - movedAt < STEADY_MS) return toast("The list has just moved. Look again, then answer.");
  const buttons = click.target.parentElement.querySelectorAll("button");
  byId("approvals-title").focus({ preventScroll: true });
  for (const button of buttons) button.disabled = true;
  try {
    const { outcome, detail } = await ask(command, { id: card.id });
    const verdict = { sent: "Approved and done", denied: "Denied", refused: "Not counted" }[outcome] ?? `Result: ${outcome}`;
    toast(detail ? `${verdict}: ${detail}` : verdict);
  } catch (error) {
    toast(error.message);
  }
  for (const button of buttons) button.disabled = false;
}

function tick() {
  for (const label of document.querySelectorAll(".expiry")) {
    const left = Math.max(0, Math.round(label.dataset.at - (Date.now() + clockSkewMs) / 1000));
    label.textContent = `expires in ${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
  }
}

byId("waiting").addEventListener("click", () => byId("approvals-title").focus());
setInterval(tick, 1000);
