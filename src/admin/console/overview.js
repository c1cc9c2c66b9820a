// The first page: the whole app, its jobs, what is coming, and the fleet.

import { action, jobButton, pauseButton } from "./actions.js";
import { chart, meter, tile } from "./charts.js";
import { card, h, prose } from "./dom.js";
import * as format from "./format.js";
import { fill, refresh, state, total } from "./store.js";

const HORIZONS = [["10 min", 600], ["1 h", 3600], ["1 day", 86_400], ["1 week", 604_800]];

export function series(id, field) {
  return (state.history.get(id) ?? []).map((reading) => reading[field]);
}

export function badge(job) {
  return h("span.badge", { class: job.state }, job.state);
}

function tiles({ jobs, copies }) {
  const sum = (read) => total(copies, read);
  const [min, max] = [sum((it) => it.workers.min), sum((it) => it.workers.max)];
  const lag = Math.max(0, ...jobs.map((job) => (job.errand ? 0 : job.lag_seconds ?? 0)));
  const queued = `${format.counted(sum((it) => it.queue.records), "record")}, ${format.mebibytes(sum((it) => it.queue.bytes))}`;
  return h("div.tiles", {},
    tile("rate", "Throughput", format.rate(total(jobs, (job) => job.rate)),
      `${format.count(total(jobs, (job) => job.done))} handled`, chart("Throughput", [series("", "rate")])),
    tile("lag", "Backlog", format.count(total(jobs, (job) => job.backlog)),
      `the oldest is ${format.duration(lag)} old`, chart("Backlog", [series("", "backlog")], { least: 100 })),
    tile("latency", "Queue", `${Math.round((100 * sum((it) => fill(it.queue))) / copies.length)}% full`,
      queued, chart("The queue's fill", [series("", "fill")], { least: 1, floor: 0 })),
    tile("pool", "Workers", `${sum((it) => it.workers.busy)} of ${sum((it) => it.workers.size)} busy`,
      `the pool ranges from ${min} to ${max}`,
      chart("The pool's size, and its busy workers", [series("", "size"), series("", "busy")], { least: max, floor: min })),
  );
}

export function progress({ id, errand, backlog }) {
  return errand && meter(`Progress of ${id}`, errand.has_ended ? 1 : 1 - (backlog ?? errand.total) / errand.total);
}

function jobRow(job) {
  const cell = (kind, title, value, picture) => h("div.figure", { class: kind }, h("span.label", {}, title), h("b", {}, value), picture);
  const spark = (kind, title, value, least) => cell(kind, title, value, chart(`${title} of ${job.id}`, [series(job.id, kind)], { least }));
  const reason = job.reasons[0];
  const note = reason ? format.sentence(reason.text) : job.errand && `${format.count(job.done)} handled`;
  return h("li.job", { key: job.id, class: job.errand && "errand" },
    h("div.name", {},
      h("div", {}, h("a", { href: `#/jobs/${encodeURIComponent(job.id)}` }, job.id), badge(job)),
      h("p.note", { title: note }, note && prose(note)), progress(job)),
    spark("rate", "Rate", format.rate(job.rate), 1),
    spark("lag", "Lag", format.duration(job.lag_seconds), 5),
    spark("latency", "Latency", format.duration(series(job.id, "latency").at(-1)), 0.01),
    cell("plain", "Backlog", format.count(job.backlog)),
    cell(job.dead > 0 ? "plain alarming" : "plain", "Dead", format.count(job.dead)),
    h("div.tools", {}, jobButton(job)),
  );
}

function timeline({ time, triggers, triggers_left_out }) {
  const { windows = [], ticks = [] } = state.schedule ?? {};
  if (windows.length + triggers.length === 0) return null;
  const place = (at) => Math.max(0, (Date.parse(at) - Date.parse(time)) / (10 * state.horizon));
  const span = (kind, from, to, title) => h("i", { class: kind, "--from": `${from}%`, "--to": `${to}%`, title });
  const rest = (row) => row?.is_cut && span("more", place(row.times.flat().at(-1)), 100, "More follow");
  const row = (key, name, note, marks, tools) =>
    h("li", { key }, h("div.name", {}, h("b", {}, name), h("p.note", { title: note }, note)), h("div.track", {}, marks), h("div.tools", {}, tools));
  const windowRow = (it) => {
    const [from, to] = it.times.find(([, end]) => place(end) > 0) ?? [];
    const closing = to === state.schedule.to ? "is open" : `closes ${to && format.relative(to, time)}`;
    const note = !from ? "stays closed" : place(from) > 0 ? `opens ${format.relative(from, time)}` : closing;
    const marks = it.times.map((ends) => span("window", ...ends.map(place), ends.map(format.clock).join(" to ")));
    return row(`window ${it.name}`, it.name, `Its window ${note}`, [marks, rest(it)]);
  };
  const triggerRow = ({ name, schedule, paused, next, held }) => {
    const [own, path] = [ticks.find((it) => it.name === name), `triggers/${encodeURIComponent(name)}`];
    const coming = (own?.times ?? []).filter((tick) => place(tick) > 0);
    const marks = coming.map((tick) => span(paused ? "tick off" : "tick", place(tick), 0, format.clock(tick)));
    const note = paused ? "Paused" : next ? `Due ${format.relative(next, time)}` : "No more ticks";
    const waiting = held ? `A tick waits for ${held.waits_for.join(" and ")} · ` : "";
    return row(`trigger ${name}`, name, `${waiting}${note} · ${schedule}`, [marks, rest(own)],
      [action("Fire", name, `${path}/fire`), pauseButton(path, `trigger ${name}`, paused)]);
  };
  const choice = ([label, horizon]) => {
    function onclick() {
      state.horizon = horizon;
      refresh();
    }
    return h("button", { "aria-pressed": String(horizon === state.horizon), onclick }, label);
  };
  const style = { weekday: state.horizon >= 86_400 ? "short" : undefined, hour: "numeric", minute: "2-digit" };
  const label = (part) => h("span", {}, new Date(Date.parse(time) + 1000 * part * state.horizon).toLocaleString(undefined, style));
  return card("Windows and ticks", h("div.choices", { role: "group", "aria-label": "Time ahead" }, HORIZONS.map(choice)),
    h("ul.timeline", {}, windows.map(windowRow), triggers.map(triggerRow),
      h("li.axis", {}, h("div", {}, h("span", {}, "Now"), label(0.5), label(1)))),
    triggers_left_out > 0 && h("p.empty", {}, `${format.count(triggers_left_out)} more triggers are not shown.`));
}

function copyRow(copy, index) {
  const { name, workers, queue } = copy;
  const gauge = (title, part) => h("div.gauge", {}, h("span.label", {}, title), meter(`${title} on ${name}`, part));
  const owned = Object.entries(copy.owns).map(([job, parts]) => h("li", { key: job }, h("b", {}, job), " ", parts.join(" ")));
  return h("li.copy", { key: name },
    h("div.name", {},
      h("div", {}, h("b", {}, name), index === 0 && h("span.badge", {}, "this copy"), copy.intake_stopped && badge({ state: "gated" })),
      h("p.note", {}, `Release ${copy.release}, started ${format.relative(copy.started, state.status.time)}`)),
    gauge(`Pool: ${workers.size} of ${workers.max}`, workers.size / workers.max),
    gauge(`Queue: ${Math.round(100 * fill(queue))}%`, fill(queue)),
    h("ul.owned", { "aria-label": `What ${name} owns` }, owned),
    copy.problems.map((problem) => h("pre.error", {}, problem)),
  );
}

export function overviewPage(status) {
  return [
    h("h1.unseen", { tabindex: -1 }, `Overview of ${status.app}`),
    tiles(status),
    card("Jobs", null, h("ul.rows", {}, status.jobs.map(jobRow))),
    timeline(status),
    card("Fleet", null, h("ul.rows", {}, status.copies.map(copyRow))),
  ];
}
