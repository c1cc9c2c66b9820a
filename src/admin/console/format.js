const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const NONE = "–";

export function count(number) {
  if (number == null) return NONE;
  return (number < 100_000 ? whole : compact).format(number);
}

export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function rate(number) {
  return `${number > 0 && number < 10 ? number.toFixed(1) : count(number)}/s`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds === 0) return "0 s";
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const [unit, size] = [["d", 86_400], ["h", 3600], ["min", 60]].find(([, it]) => seconds >= 2 * it) ?? ["s", 1];
  return `${(seconds / size).toFixed(seconds < 10 * size ? 1 : 0)} ${unit}`;
}

export function mebibytes(bytes) {
  return `${(bytes / 2 ** 20).toFixed(bytes < 10 * 2 ** 20 ? 1 : 0)} MiB`;
}

// By the copy's clock, which may differ from the browser's.
export function relative(time, now) {
  const seconds = Math.round((Date.parse(time) - Date.parse(now)) / 1000);
  if (seconds === 0) return "now";
  const distance = duration(Math.abs(seconds)).replace(".0 ", " ");
  return seconds > 0 ? `in ${distance}` : `${distance} ago`;
}

export function clock(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
