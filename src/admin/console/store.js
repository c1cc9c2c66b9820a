// What the console knows, and how it asks for more.

export const POINTS = 120;

export const state = {
  status: null,
  // Why the last poll failed.
  trouble: null,
  needsToken: false,
  // The last readings, by job; the whole app's are under "".
  history: new Map(),
  horizon: 600,
  schedule: null,
  // The job that is open: its id, its settings, its dead letters with their filter, and the newest request for each.
  opened: null,
  busy: new Set(),
};

export const changes = new EventTarget();

export function changed() {
  changes.dispatchEvent(new Event("change"));
}

export function jobPath(id, rest = "") {
  return `jobs/${encodeURIComponent(id)}${rest}`;
}

export async function ask(path, { method = "GET", query = {}, patience = 60_000 } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.timeout(patience);
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { method, headers, signal });
  state.needsToken = response.status === 401;
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export function total(items, read) {
  return items.reduce((sum, item) => sum + (read(item) ?? 0), 0);
}

export function fill({ records, bytes, max_records, max_bytes }) {
  return Math.max(records / max_records, bytes / max_bytes);
}

function reading(job) {
  const last = state.history.get(job.id)?.at(-1);
  const calls = job.calls - (last?.calls ?? 0);
  const latency = calls > 0 ? Math.max(0, job.call_seconds - (last?.seconds ?? 0)) / calls : last?.latency;
  return { rate: job.rate, lag: job.lag_seconds, latency, calls: job.calls, seconds: job.call_seconds };
}

function remember({ jobs, copies }) {
  const app = {
    rate: total(jobs, (job) => job.rate),
    backlog: total(jobs, (job) => job.backlog),
    fill: total(copies, (copy) => fill(copy.queue)) / copies.length,
    size: total(copies, (copy) => copy.workers.size),
    busy: total(copies, (copy) => copy.workers.busy),
  };
  const readings = [["", app], ...jobs.map((job) => [job.id, reading(job)])];
  state.history = new Map(readings.map(([id, it]) => [id, [...(state.history.get(id) ?? []), it].slice(-POINTS)]));
}

// Charts take a point only on the beat.
export async function refresh({ isBeat = false } = {}) {
  try {
    state.status = await ask("status", { patience: 5000 });
    if (isBeat || state.history.size === 0) remember(state.status);
    const [now, from, to] = [state.status.time, state.schedule?.from, state.schedule?.to].map(Date.parse);
    const isCurrent = now - from < 5000 && to - from === 1000 * state.horizon;
    if (!state.opened && !isCurrent) state.schedule = await ask("schedule", { query: { seconds: state.horizon } });
    state.trouble = null;
  } catch (error) {
    state.trouble = error.message;
  }
  changed();
}

async function load(opened, field, path, query) {
  const asked = ask(jobPath(opened.id, path), { query }).catch((error) => ({ failed: error.message }));
  opened.newest[field] = asked;
  const answer = await asked;
  // A slow answer to an earlier search must not replace that to the last.
  if (opened.newest[field] === asked) opened[field] = answer;
  changed();
}

export function loadDeadLetters() {
  return state.opened && load(state.opened, "dead", "/dead", state.opened.filter);
}

export function loadSettings() {
  return state.opened && load(state.opened, "details", "", {});
}
