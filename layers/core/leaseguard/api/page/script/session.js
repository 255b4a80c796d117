// This file holds the token, signs in and out, and calls the API.

// The stack may lie under a path, given with or without its last slash.
const ROOT = `${location.origin}${location.pathname.replace(/\/?$/, "/")}`;
const TOKEN = `leaseguard ${ROOT}`;
const WANTED = `leaseguard wanted ${ROOT}`;

// A device's token is its own and expires, so it may outlive the tab. A pasted one may not.
const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
const codeIn = (text) => text.match(/lgs_[\w-]+/)?.[0];

class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

function asSentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

async function call(method, path, body, secret = token()) {
  let answer, text;
  try {
    answer = await fetch(`${ROOT}v1/${path}`, {
      method,
      headers: secret ? { authorization: `Bearer ${secret}` } : {},
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(35 * SECOND),
    });
    text = await answer.text();
  } catch {
    throw new Failure("The stack did not answer.");
  }
  if (answer.ok) return text;
  if (answer.status === 401 && secret === token()) {
    forgetToken("That token is wrong, expired or revoked. Sign in again.");
  }
  const isProblem = answer.headers.get("content-type")?.includes("problem+json");
  const detail = isProblem ? JSON.parse(text).detail : `the stack answered ${answer.status}`;
  throw new Failure(asSentence(detail), answer.status);
}

async function fetchJson(...request) {
  const text = await call(...request);
  try {
    return JSON.parse(text);
  } catch {
    throw new Failure("Something other than the stack answered.");
  }
}

async function fetchHtml(path) {
  const holder = document.createElement("template");
  holder.innerHTML = await call("GET", path);
  const found = holder.content.querySelector("main[data-at], ul[data-next]");
  if (!found) throw new Failure("Something other than the stack answered.");
  return document.adoptNode(found);
}

function showTrouble(message = "", canRetry = false) {
  find("#trouble").hidden = !message;
  find("#trouble span").textContent = message;
  find("#trouble button").hidden = !canRetry;
}

function showDoor() {
  const hasCode = Boolean(codeIn(location.hash));
  find("#redeem").hidden = !hasCode;
  find("#sign-in").hidden = hasCode || token() !== null;
  find("nav").hidden = find("main").hidden = hasCode || token() === null;
  // A scanned link opens in another tab, which goes on to what this one was asked for.
  if (!find("#sign-in").hidden && location.search) {
    localStorage.setItem(WANTED, JSON.stringify({ address: location.search, at: Date.now() }));
  }
}

function forgetToken(why) {
  (sessionStorage.getItem(TOKEN) === null ? localStorage : sessionStorage).removeItem(TOKEN);
  clearView();
  find("#tray").replaceChildren();
  showDoor();
  showTrouble(why);
  refresh();
}

async function redeem(code, button) {
  if (isBusy(button)) return;
  setBusy(button, true);
  try {
    const issued = await fetchJson("POST", "sign-ins/redeem", { code }, null);
    const earlier = localStorage.getItem(TOKEN);
    sessionStorage.removeItem(TOKEN);
    localStorage.setItem(TOKEN, issued.token);
    if (earlier) call("POST", "sign-out", undefined, earlier).catch(() => {});
    const wanted = JSON.parse(localStorage.getItem(WANTED));
    const isWanted = wanted && Date.now() - wanted.at < 30 * MINUTE;
    history.replaceState(null, "", location.pathname + (location.search || (isWanted ? wanted.address : "")));
    localStorage.removeItem(WANTED);
    arrive();
  } catch (error) {
    if (error.status === 404 || error.status === 422) {
      history.replaceState(null, "", location.pathname + location.search);
      await arrive();
    }
    showTrouble(error.message);
  }
  setBusy(button, false);
}

function signIn() {
  const text = find("#token").value.trim().replace(/^Bearer /i, "");
  find("#token").value = "";
  if (codeIn(text) && !text.startsWith("lg_")) return redeem(codeIn(text), find("#sign-in button"));
  if (!/^[\w-]+$/.test(text)) return showTrouble("That is no token. Paste it whole, from lg_ on.");
  sessionStorage.setItem(TOKEN, text);
  localStorage.removeItem(WANTED);
  arrive();
}

async function signOut() {
  const device = sessionStorage.getItem(TOKEN) === null && token();
  history.pushState(null, "", location.pathname);
  forgetToken();
  try {
    if (device) await call("POST", "sign-out", undefined, device);
  } catch (error) {
    const advice = "This browser has forgotten its token, but the token still works until it is revoked.";
    if (error.status !== 401) showTrouble(`${error.message} ${advice}`);
  }
}
