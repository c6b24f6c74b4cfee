// Short phrases for what a turn records.

import { el, words } from "./dom.js";

const OUTCOMES = {
  suppressed: ["was not woken", ""],
  silent: ["stayed silent", ""],
  sent: ["replied", "good"],
  failed: ["failed", "bad"],
  unavailable: ["could not send", "bad"],
  unknown: ["may have acted", "warn"],
  cancelled: ["was stopped", "warn"],
  "timed-out": ["timed out", "bad"],
  error: ["hit an error", "bad"],
  denied: ["was denied", "warn"],
  "awaiting-approval": ["awaits approval", "warn"],
  limited: ["was held back", "warn"],
};
const SENT = { reaction: "reacted", privileged: "acted" };
const DISPOSITIONS = { WAKE: "accent", DEFER: "warn", ERROR: "bad" };
const VALVES = {
  "classifier-defer": "attention was unsure, so the agent decided",
  "margin-defer": "too close to call, so the agent decided",
  "policy-defer": "suppression is off, so the agent decided",
};

export const toneOf = (outcome) => OUTCOMES[outcome]?.[1] ?? "";

export function outcomePhrase({ outcome, action_kind }) {
  return (outcome === "sent" && SENT[action_kind]) || OUTCOMES[outcome]?.[0] || outcome;
}

export function dispositionTag({ disposition }) {
  if (!disposition) return null;
  const title = disposition === "BYPASS" ? "Attention was not asked" : "What attention decided";
  return el(`span.tag.caps.${DISPOSITIONS[disposition] ?? ""}`, { title }, disposition);
}

/** Attention's reasons, then whatever else explains the outcome. */
export function because(turn) {
  const isWaiting = turn.outcome === "awaiting-approval" && turn.detail.includes(" waits as ");
  const isRepeat = isWaiting || turn.outcome === "suppressed" || turn.reasons.includes(turn.detail);
  const parts = [...turn.reasons, VALVES[turn.valve], !isRepeat && turn.detail].filter(Boolean);
  return parts.length > 0 && el("span.because", parts.map((part, i) => [i > 0 && " · ", words(part)]));
}

export function duration(ms) {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export function moment(seconds, { precise = false } = {}) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const text = date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: precise ? "2-digit" : undefined });
  return el("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}
