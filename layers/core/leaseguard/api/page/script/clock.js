// This file keeps times current, and says when the figures have gone stale.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const find = (selector) => document.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const isServed = Boolean(find("#sign-in"));

let fetched = null; // The figures were asked for then, by both of this device's clocks.
let trusted = !isServed; // A served page is trusted only after a good refresh.

// A served page counts on from the stack's clock, since this device's may be wrong. The device's
// wall clock may be set back, and its steady clock stops in sleep, so the later one counts.
function now() {
  if (!fetched) return Date.now();
  const passed = Math.max(Date.now() - fetched.wall, performance.now() - fetched.steady);
  return Date.parse(find("main").dataset.at) + passed;
}

function saySpan(milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / SECOND), 0);
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 360) / 10} h`;
  return `${Math.round(seconds / 86400)} days`;
}

const localTime = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "numeric", minute: "2-digit",
});

function sayTime(stamp, time) {
  const at = Date.parse(stamp.dateTime);
  if (Number.isNaN(at)) return stamp.textContent;
  if (!stamp.dataset.as) return localTime.format(at);
  if (time === null) return `${stamp.dataset.as === "ago" ? "at" : "until"} ${localTime.format(at)}`;
  if (stamp.dataset.as === "ago") return `${saySpan(time - at)} ago`;
  return at > time ? `${saySpan(at - time)} left` : "no time left";
}

function isFresh() {
  const { at, goodUntil } = find("main").dataset;
  return trusted && now() >= Date.parse(at) - MINUTE && now() <= Date.parse(goodUntil);
}

function showTimes() {
  const fresh = isFresh();
  find("#fresh").indeterminate = fresh;
  const headline = findAll("main h1").find((each) => Boolean(each.closest(".stale")) !== fresh);
  document.title = headline ? `${headline.textContent} · leaseguard` : "leaseguard";
  const clockIsSane = now() >= Date.parse(find("main").dataset.at) - MINUTE;
  for (const stamp of findAll("time")) {
    const words = sayTime(stamp, clockIsSane ? now() : null);
    if (stamp.textContent !== words) stamp.textContent = words;
  }
}
