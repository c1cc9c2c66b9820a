// Buttons that change something, and what they ask and say.

import { h, patch, prose } from "./dom.js";
import { ask, changed, jobPath, refresh, state } from "./store.js";

const NOTICE_MILLIS = 6000;
let notices = [];

function showNotices(kept) {
  notices = kept;
  const close = (notice) => () => showNotices(notices.filter((it) => it !== notice));
  const shown = (notice) =>
    h("div.notice", { key: notice.key, class: notice.kind }, h("p", {}, prose(notice.text)), h("button", { onclick: close(notice) }, "Close"));
  patch(document.getElementById("notices"), notices.map(shown));
}

// A failure stays until it is closed.
function notify(kind, text) {
  const notice = { kind, text, key: Math.random() };
  showNotices([...notices.slice(-2), notice]);
  if (kind === "done") setTimeout(() => showNotices(notices.filter((it) => it !== notice)), NOTICE_MILLIS);
}

function confirmed(verb, { title, text }) {
  const dialog = document.getElementById("question");
  const choices = [h("button", { value: "no", autofocus: "" }, "Cancel"), h("button.primary", { value: "yes" }, verb)];
  patch(dialog, [h("form", { method: "dialog" }, h("h2", { id: "question-title" }, title), h("p", {}, text), h("div.tools", {}, choices))]);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// A busy button is not `disabled`, which would lose the keyboard's focus.
export function action(verb, subject, path, { method = "POST", query, question, then, kind } = {}) {
  async function onclick() {
    if (state.busy.has(path) || (question && !(await confirmed(verb, question)))) return;
    state.busy.add(path);
    changed();
    await ask(path, { method, query }).then(
      (answer) => notify("done", answer.message),
      (error) => notify("failed", error.message),
    );
    state.busy.delete(path);
    await Promise.all([refresh(), then?.()]);
  }
  const attributes = { "aria-label": `${verb} ${subject}`, "aria-disabled": state.busy.has(path) && "true" };
  return h("button.action", { ...attributes, type: "button", class: kind, onclick }, verb);
}

export function pauseButton(path, name, isPaused) {
  return isPaused ? action("Resume", name, `${path}/resume`, { kind: "primary" }) : action("Pause", name, `${path}/pause`);
}

export function jobButton({ id, errand, paused }) {
  if (!errand) return pauseButton(jobPath(id), id, paused);
  const question = { title: `Stop ${id}?`, text: "What it has not replayed by then is left out." };
  const mayStop = errand.kind === "replay" && !errand.has_ended;
  return mayStop && action("Stop", id, jobPath(errand.of, "/replay"), { method: "DELETE", question });
}
