// Signing in, and passing what the process says to the panels.

import * as approvals from "./approvals.js";
import * as chat from "./chat.js";
import { byId, stored } from "./dom.js";
import { connect } from "./link.js";
import * as system from "./system.js";
import * as turns from "./turns.js";

const { body, documentElement: root } = document;

const handlers = {
  hello(hello) {
    body.classList.toggle("operator", hello.is_operator);
    body.classList.toggle("no-chat", !hello.chat);
    body.classList.remove("offline");
    showSignIn(false);
    if (!hello.is_operator) showView("chat");
    else if (!hello.chat && byId("main").dataset.view === "chat") showView("turns");
    if (hello.chat) chat.start(hello);
    if (hello.is_operator) {
      approvals.start(hello);
      system.start(hello);
      turns.choose(turns.chosenRoom());
    }
  },
  state(state) {
    chat.showSeats(state.seats);
    if (!state.tree) return showHealth("Connected", "good");
    system.update(state);
    turns.showRunning(state.running);
    approvals.update(state.approval_ids);
    if (state.problems.length) showHealth("Failing", "bad");
    else if (system.isAllPaused()) showHealth("Paused", "warn");
    else showHealth("Healthy", "good");
  },
  event: ({ event }) => chat.add(event),
  mark: chat.mark,
  turns: (message) => turns.add(message.turns),
};

const listener = {
  message: (message) => handlers[message.type]?.(message),
  lost() {
    body.classList.add("offline");
    showHealth("Reconnecting", "bad");
  },
  refused(reason) {
    stored("sessionStorage", "token", "");
    showSignIn(true, reason);
  },
};

function signIn(token) {
  stored("sessionStorage", "token", token);
  if (token) connect(token, listener);
  else showSignIn(true);
}

/** A link carries the token in its fragment. It leaves the address bar at once. */
function tokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  return token;
}

function showSignIn(isShown, problem = "") {
  byId("sign-in").hidden = !isShown;
  byId("main").hidden = isShown;
  byId("sign-in-problem").textContent = problem;
  byId("token").value = "";
  if (isShown) {
    body.classList.remove("operator");
    showHealth("Signed out", "");
    byId("token").focus();
  }
}

function showHealth(text, tone) {
  if (byId("health").textContent !== text) byId("health").textContent = text;
  byId("health").className = `tag dotted ${tone}`;
}

function showView(view) {
  byId("main").dataset.view = view;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-current", tab.dataset.view === view);
}

for (const tab of byId("tabs").children) tab.addEventListener("click", () => showView(tab.dataset.view));
byId("theme").addEventListener("click", () => {
  const current = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = stored("localStorage", "theme", current === "dark" ? "light" : "dark");
});
byId("sign-in").addEventListener("submit", (submission) => {
  submission.preventDefault();
  byId("token").blur();
  signIn(byId("token").value.trim());
});
addEventListener("hashchange", () => {
  const token = tokenFromLink();
  if (token) signIn(token);
});

root.dataset.theme = stored("localStorage", "theme") ?? "";
showView("chat");
signIn(tokenFromLink() ?? stored("sessionStorage", "token") ?? "");
