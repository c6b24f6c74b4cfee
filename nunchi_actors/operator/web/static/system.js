// Rooms with their controls, transports, and the supervision tree.

import { byId, el, fold, show, toast, words } from "./dom.js";
import { ask } from "./link.js";
import { choose, chosenRoom, knownRooms } from "./turns.js";
import { count } from "./wording.js";

let state = null;
let agentIds = [];

export function start({ agents, chat }) {
  agentIds = agents.map(({ id }) => id);
  if (chat) knownRooms.add(chat.room);
}

export function update(newState) {
  state = newState;
  show(byId("problems"), state.problems, (problem) => problem, (problem) => el("li", words(problem)));
  show(byId("transports"), [...state.transports.entries()], ([index]) => index, ([, one]) => drawTransport(one));
  show(byId("tree"), state.tree.children, ({ name }) => name, (node) => drawNode(node, "runtime", 0));
  byId("pause-all").textContent = isAllPaused() ? "Resume all" : "Pause all";
  drawRooms();
}

/** With no room, for all of them. */
export async function steer(command, room) {
  try {
    const { busy_rooms } = await ask(command, { room });
    const where = room ?? "all rooms";
    if (command === "stop") toast(busy_rooms ? `Stopped the work in ${where}.` : `No turn was running in ${where}.`);
    else toast(command === "pause" ? `Paused ${where}. Messages are kept as context.` : `Resumed ${where}.`);
  } catch (error) {
    toast(error.message);
  }
}

async function reload() {
  try {
    const { changed, needs_restart, problems } = await ask("reload");
    if (problems.length) return toast(`Nothing was changed. ${problems.join("; ")}`);
    const restart = needs_restart.length ? ` Needs a restart: ${needs_restart.join("; ")}.` : "";
    toast(`Reloaded. ${changed.length ? `Changed: ${changed.join("; ")}.` : "No setting has changed."}${restart}`);
  } catch (error) {
    toast(error.message);
  }
}

export const isAllPaused = () => agentsOf(null).every((agent) => isPaused(agent, null));

// The latest order that covers a seat decides.
function isPaused(agent, room) {
  const within = state.rooms.find((seat) => seat.room === room)?.within ?? [];
  const covers = (order) => [null, agent].includes(order.agent) && [null, room, ...within].includes(order.room);
  return state.pauses.findLast(covers)?.paused ?? false;
}

function agentsOf(room) {
  const named = [...state.rooms, ...state.pauses].filter((seat) => room !== null && seat.room === room && seat.agent);
  const agents = named.length ? named.map(({ agent }) => agent) : agentIds;
  return agents.length ? agents : [null];
}

function drawRooms() {
  if (!state) return;
  const ids = new Set([...knownRooms, ...[...state.rooms, ...state.pauses.slice(-100)].map(({ room }) => room)]);
  ids.delete(null);
  const rooms = [...ids].sort().map((id) => {
    const seats = state.rooms.filter(({ room }) => room === id);
    return {
      id,
      platform: seats[0]?.platform,
      busy: seats.some(({ busy }) => busy),
      paused: agentsOf(id).some((agent) => isPaused(agent, id)),
      chosen: id === chosenRoom(),
    };
  });
  show(byId("rooms"), rooms, ({ id }) => id, drawRoom);
  show(byId("room-ids"), [...ids], (id) => id, (id) => el("option", { value: id }));
  const unlisted = state.live_rooms - state.rooms.length;
  byId("rooms-note").textContent = unlisted ? `and ${count(unlisted, "more live seat")}` : rooms.length ? "" : "None yet.";
}

function drawRoom({ id, platform, busy, paused, chosen }) {
  const [status, tone] = paused ? ["paused", "warn"] : busy ? ["busy", "accent"] : platform ? ["idle", ""] : ["dormant", ""];
  const control = (command, label) =>
    el("button.small", { "aria-label": `${label} ${id}`, onclick: () => steer(command, id) }, label);
  const showTurns = () => {
    choose(chosen ? null : id);
    document.querySelector("#tabs [data-view=turns]").click();
  };
  return el(`li.room.${chosen ? "chosen" : ""}`,
    el("button.name", { "aria-pressed": String(chosen), title: "Show this room's turns", onclick: showTurns },
      el("strong", words(id)),
      el(`span.status.dotted.${tone}`, status, platform && ` · ${platform}`)),
    paused ? control("resume", "Resume") : control("pause", "Pause"),
    control("stop", "Stop"));
}

function drawTransport({ name, connected, detail }) {
  return el("li.node",
    el(`span.dotted.${connected ? "good" : "bad"}`), words(name),
    el("span.faint", connected ? "connected" : words(detail || "down")));
}

const isTroubled = (node) => node.restarts > 0 || node.state !== "running" || node.children.some(isTroubled);

function drawNode(node, parentPath, depth) {
  const path = `${parentPath}/${node.name}`;
  const tone = { running: "good", starting: "warn", stopped: "bad" }[node.state];
  const label = [
    el(`span.dotted.${tone}`, { role: "img", "aria-label": node.state }),
    words(node.name),
    node.state !== "running" && el("span.faint", node.state),
    node.restarts > 0 && el("span.tag.warn", count(node.restarts, "restart")),
  ];
  const error = node.last_error && el("p.last-error", words(node.last_error));
  if (!node.children.length) return el("li", el("span.node", label), error);
  const children = el("ul", node.children.map((child) => drawNode(child, path, depth + 1)));
  return el("li", fold(path, depth === 0 || isTroubled(node), el("summary.node", label), error, children));
}

document.addEventListener("rooms-changed", drawRooms);
byId("reload").addEventListener("click", reload);
byId("stop-all").addEventListener("click", () => steer("stop"));
byId("pause-all").addEventListener("click", () => steer(state && isAllPaused() ? "resume" : "pause"));
