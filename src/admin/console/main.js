// The frame around the pages, and the beat that keeps them alive.

import { action } from "./actions.js";
import { h, patch } from "./dom.js";
import { jobPage } from "./job.js";
import { overviewPage } from "./overview.js";
import { changes, loadDeadLetters, loadSettings, refresh, state } from "./store.js";

const BEAT_MILLIS = 1000;

function controls({ copies: [copy] }) {
  const question = { title: `Stop intake on ${copy.name}?`, text: "It takes no more records for any job, and keeps its partitions. What is queued still runs." };
  const gate = copy.intake_stopped
    ? action("Resume intake", "on this copy", "intake/resume", { kind: "primary" })
    : action("Stop intake", "on this copy", "intake/stop", { question });
  return [gate, action("Reload", "this copy's file", "reload", { then: loadSettings })];
}

function tokenPage() {
  async function onsubmit(event) {
    event.preventDefault();
    sessionStorage.setItem("token", event.target.token.value.trim());
    await navigate();
  }
  return h("form.card.token", { onsubmit },
    h("h1", { tabindex: -1 }, "This console needs its token"),
    h("label", {}, h("span.label", {}, "admin.token"), h("input", { name: "token", type: "password", required: "", pattern: " *[!-~]+ *" })),
    sessionStorage.getItem("token") && h("pre.error", { role: "alert" }, "That is not the token."),
    h("button.primary", {}, "Open"));
}

function render() {
  const { trouble, needsToken, opened } = state;
  const status = needsToken ? null : state.status;
  const page = status && (opened ? jobPage(status, opened) : overviewPage(status));
  document.title = [opened?.id, status?.app, "Kollector"].filter(Boolean).join(" · ");
  patch(document.getElementById("page"), [
    h("header.bar", {}, h("div", {},
      h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "All jobs" }), h("span", {}, "Kollector")),
      status && [h("span.app", {}, status.app), h("div.tools", {}, controls(status))])),
    trouble && !needsToken && h("p.banner", { role: "alert" }, `This copy does not answer, so what you see is not current: ${trouble}`),
    h("main", { key: opened?.id ?? "", class: trouble && status && "stale" }, needsToken ? tokenPage() : page),
  ]);
}

async function navigate() {
  const id = location.hash.match(/^#\/jobs\/([\w.-]+)$/)?.[1];
  state.opened = id ? { id, filter: {}, dead: null, details: null, newest: {} } : null;
  await refresh();
  loadSettings();
  if (state.status?.jobs.some((job) => job.id === id && !job.errand)) loadDeadLetters();
}

async function beat() {
  if (!document.hidden && !state.needsToken) await refresh({ isBeat: true });
  setTimeout(beat, BEAT_MILLIS);
}

changes.addEventListener("change", render);
addEventListener("hashchange", async () => {
  await navigate();
  scrollTo(0, 0);
  document.querySelector("h1")?.focus();
});
await navigate();
setTimeout(beat, BEAT_MILLIS);
