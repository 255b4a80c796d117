"use strict";

const MINUTE = 60_000;
const TOKEN = `leaseguard ${location.pathname}`;
const find = (selector) => document.querySelector(selector);

let fetched = null; // The figures were asked for then, by both of this device's clocks.
let trusted = !find("#sign-in"); // A served page is trusted only after a good refresh.

// A served page counts on from the stack's clock, since this device's may be wrong. The device's
// wall clock may be set back, and its steady clock stops in sleep, so the later one counts.
function now(at) {
  if (!fetched) return Date.now();
  return at + Math.max(Date.now() - fetched.wall, performance.now() - fetched.steady);
}

function sayAge(milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  if (seconds < 90) return `${seconds} s ago`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min ago`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h ago`;
  return `${Math.round(seconds / 86400)} days ago`;
}

function showAges() {
  const { at, goodUntil } = find("main").dataset;
  const time = now(Date.parse(at));
  const clockIsSane = time >= Date.parse(at) - MINUTE;
  const fresh = trusted && clockIsSane && time <= Date.parse(goodUntil);
  find("#fresh").indeterminate = fresh;
  const headline = find(fresh ? ".current h1" : ".stale h1");
  document.title = headline ? `${headline.textContent} · leaseguard` : "leaseguard";
  for (const stamp of document.querySelectorAll("time")) {
    const words = clockIsSane ? sayAge(time - Date.parse(stamp.dateTime)) : `at ${stamp.title}`;
    if (stamp.textContent !== words) stamp.textContent = words;
  }
}

function showState(trouble = "") {
  const signedIn = sessionStorage.getItem(TOKEN) !== null;
  find("#sign-in").hidden = signedIn;
  find("#sign-out").hidden = !signedIn;
  find("#trouble").hidden = !trouble;
  find("#trouble").textContent = trouble;
  showAges();
}

function signOut(trouble) {
  sessionStorage.removeItem(TOKEN);
  find("main").replaceWith(document.createElement("main"));
  showState(trouble);
}

async function refresh() {
  const token = sessionStorage.getItem(TOKEN);
  if (token === null || document.hidden) return;
  const asked = { wall: Date.now(), steady: performance.now() };
  let main, status;
  try {
    // The stack may lie under a path, given with or without its last slash.
    const answer = await fetch(`${location.origin}${location.pathname.replace(/\/?$/, "/")}v1/page`, {
      headers: { authorization: `Bearer ${token}` },
      signal: AbortSignal.timeout(MINUTE / 2),
    });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    status = answer.status;
    main = answer.ok && page.querySelector("main[data-at]");
  } catch {
    // The code below reports that no answer came.
  }
  if (token !== sessionStorage.getItem(TOKEN)) return;
  trusted = Boolean(main);
  if (main) {
    fetched = asked;
    find("main").replaceWith(main);
    showState();
  } else if (status === 401 || status === 403) {
    signOut("That token is wrong or revoked. Give one with scope read.");
  } else {
    const cause = status ? `answered ${status}` : "did not answer";
    showState(`The stack ${cause}. This page tries again each minute; try leaseguard doctor.`);
  }
}

function signIn(event) {
  event.preventDefault();
  const token = find("#token").value.trim();
  find("#token").value = "";
  if (!/^[\w-]+$/.test(token)) return signOut("That is no token. Paste it whole, from lg_ on.");
  sessionStorage.setItem(TOKEN, token);
  refresh();
}

showAges();
setInterval(showAges, 1000);
document.addEventListener("visibilitychange", showAges);
if (find("#sign-in")) {
  find("#sign-in").addEventListener("submit", signIn);
  find("#sign-out").addEventListener("click", () => signOut());
  document.addEventListener("visibilitychange", refresh);
  addEventListener("online", refresh);
  setInterval(refresh, MINUTE);
  showState();
  refresh();
}
