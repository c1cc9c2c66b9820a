// One job's page: why it is held back, its charts, its dead letters and its settings.

import { action, jobButton } from "./actions.js";
import { chart, tile } from "./charts.js";
import { card, h, prose } from "./dom.js";
import * as format from "./format.js";
import { badge, progress, series } from "./overview.js";
import { changed, jobPath, loadDeadLetters, state } from "./store.js";

const SKIPPABLE = ["retry", "dead_letter_limit", "outage", "slow_call"];

function facts(pairs) {
  return h("dl", {}, pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", { key: name }, name), h("dd", { key: name }, value)]));
}

function finding(job, { cause, text, until, record, copy, advice, command }) {
  const question = { title: `Skip ${record?.id}?`, text: "It goes to dead letters, and the records behind it go on." };
  const skip = record && SKIPPABLE.includes(cause) && action("Skip", record.id, jobPath(job.id, "/skip"), { query: { id: record.id }, question });
  return h("li.finding", { key: cause },
    h("h3", {}, prose(format.sentence(text))),
    facts([
      ["Record", record && [h("code", {}, record.id), record.attempts > 0 && ` after ${format.counted(record.attempts, "attempt")} `, skip]],
      ["Error", record?.error && !text.includes(record.error) && h("pre.error", {}, record.error)],
      [record ? "Next try" : "Until", until && `${format.clock(until)}, ${format.relative(until, state.status.time)}`],
      ["On", copy],
      ["What helps", [prose(advice), " ", command && h("code", {}, command)]],
    ]));
}

function tiles(job) {
  const picture = (title, field, least) => chart(`${title} of ${job.id}`, [series(job.id, field)], { least });
  const catchUp = job.catch_up_seconds == null ? "not shrinking" : `caught up in ${format.duration(job.catch_up_seconds)}`;
  const backlog = job.backlog ? `${format.counted(job.backlog, "record")}, ${catchUp}` : "no backlog";
  return h("div.tiles.three", {},
    tile("rate", "Rate", format.rate(job.rate), `${format.count(job.done)} handled, ${format.count(job.dead)} dead`, picture("Rate", "rate", 1)),
    tile("lag", "Lag", format.duration(job.lag_seconds), backlog, picture("Lag", "lag", 5)),
    tile("latency", "Mean latency", format.duration(series(job.id, "latency").at(-1)),
      `${format.counted(job.workers, "call")} under way, ${format.count(job.failed_calls)} failed`, picture("Latency", "latency", 0.01)));
}

function letterRow({ record, died, attempts, error, is_cut }) {
  const field = (of, name) => (`${name}_base64` in of ? `base64: ${of[`${name}_base64`]}` : of[name] ?? "null");
  const headers = record.headers.map((header) => `${field(header, "name")}: ${field(header, "value")}`).join("\n");
  return h("li", { key: `${record.id} ${died}` }, h("details", {},
    h("summary", {}, h("code", {}, record.id), h("span.gist", {}, error), h("span.note", {}, format.relative(died, state.status.time))),
    facts([
      ["Error", h("pre.error", {}, error)],
      ["Written", `${format.clock(died)}, after ${format.counted(attempts, "attempt")}`],
      ["Key", h("pre", {}, field(record, "key"))],
      ["Value", h("pre", {}, field(record, "value"))],
      ["Headers", headers && h("pre", {}, headers)],
      ["Note", is_cut && prose("It is cut short here. `kollector dead list --json` shows all of it.")],
    ])));
}

function listing({ failed, count, is_partial, errors, letters }) {
  if (failed) return h("pre.error", {}, failed);
  const part = is_partial && prose("There are too many to read here; `kollector dead list` reads all. ");
  if (count === 0) return h("p.empty", {}, part, "There is none to redrive.");
  return [
    h("ul.tallies", {}, errors.map((it) => h("li", {}, h("b", {}, format.count(it.count)), h("span.gist", { title: it.error }, it.error)))),
    h("ul.letters", {}, letters.map(letterRow)),
    h("p.empty", {}, part, `${letters.length} of ${format.counted(count, "dead letter")} shown.`),
  ];
}

function deadLetters(job, { filter, dead }) {
  function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].filter(([, value]) => value.trim());
    Object.assign(state.opened, { filter: Object.fromEntries(given), dead: null });
    changed();
    loadDeadLetters();
  }
  const input = (name, label, placeholder) => h("label", {}, h("span.label", {}, label), h("input", { name, placeholder, autocomplete: "off" }));
  const conditions = Object.entries(filter).map(([name, value]) => `${name} “${value}”`).join(", ");
  const warning = job.upserts ? " This job upserts, so old values can overwrite newer ones." : "";
  const question = {
    title: `Redrive the dead letters of ${job.id}?`,
    text: `Each${conditions && ` with ${conditions}`} goes to the handler again, once. One that fails again becomes a new dead letter.${warning}`,
  };
  const redrive = { query: { ...filter, yes: true }, question, then: loadDeadLetters, kind: "primary" };
  return card("Dead letters", action("Redrive", job.id, jobPath(job.id, "/redrive"), redrive),
    h("form.filter", { onsubmit },
      input("error", "Error holds", "any text"), input("from", "From", "2h, or a time"), input("to", "To", "now"), h("button", {}, "Search")),
    dead ? listing(dead) : h("p.empty", {}, "Reading…"));
}

function flattened(value, path) {
  if (typeof value !== "object" || Array.isArray(value)) return [[path.join("."), h("code", {}, JSON.stringify(value))]];
  return Object.entries(value ?? {}).flatMap(([key, inner]) => flattened(inner, [...path, key]));
}

function errandRow(job) {
  return h("li.finding", { key: job.id },
    h("div.name", {}, h("div", {}, h("a", { href: `#/jobs/${encodeURIComponent(job.id)}` }, job.id), badge(job)),
      h("p.note", {}, `${format.count(job.done)} handled, ${format.count(job.dead)} dead`), progress(job)));
}

function heldRow({ trigger, tick, waits_for }) {
  return h("li.finding", { key: `tick ${trigger}` },
    h("p", {}, `${trigger} holds its tick of ${format.clock(tick)}, for ${waits_for.join(" and ")} to commit what came before.`));
}

export function jobPage({ jobs }, opened) {
  const job = jobs.find((it) => it.id === opened.id);
  const heading = h("div.heading", {}, h("a", { href: "#/" }, "← All jobs"),
    h("div", {}, h("h1", { tabindex: -1 }, opened.id), job && [badge(job), h("div.tools", {}, jobButton(job))]));
  if (!job) return [heading, h("p.empty", {}, "There is no such job now.")];
  const errands = jobs.filter((it) => it.errand?.of === job.id);
  const reasons = [...job.reasons.map((reason) => finding(job, reason)), ...job.held_ticks.map(heldRow)];
  return [
    heading,
    progress(job),
    tiles(job),
    card("Why", null, reasons.length > 0 ? h("ul.rows.why", {}, reasons) : h("p.empty.why", {}, "Nothing holds it back.")),
    errands.length > 0 && card("Replays and redrives", null, h("ul.rows", {}, errands.map(errandRow))),
    !job.errand && deadLetters(job, opened),
    card("Settings", null, h("div.settings", {}, facts(flattened(opened.details?.settings, [])))),
  ];
}
