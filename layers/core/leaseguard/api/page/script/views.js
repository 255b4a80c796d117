// This file shows the view that the address names, and keeps it fresh.

const PARAMETERS = ["view", "job", "account", "rental", "kind"];
let latest = 0; // Only the answer to the latest request is shown.
let askedAt = 0;

function query() {
  const given = [...new URLSearchParams(location.search)];
  return new URLSearchParams(given.filter(([name, text]) => PARAMETERS.includes(name) && text));
}

function clearView() {
  latest += 1;
  fetched = index = null;
  find("#loading").hidden = true;
  find("dialog").close();
  swap(Object.assign(document.createElement("main"), { tabIndex: -1 }));
}

// A refresh must not take away what somebody is reading, selecting or typing.
function isInUse() {
  const isEdited = (field) => field.value && field === document.activeElement;
  const isSelecting = !getSelection().isCollapsed && find("main").contains(getSelection().anchorNode);
  return find("dialog").open || isSelecting || findAll("[data-act] input").some(isEdited);
}

function swap(main) {
  const old = find("main");
  const keyOf = (each) => each.id || each.dataset.act || each.getAttribute("href") || each.textContent;
  const focused = old.contains(document.activeElement) && document.activeElement;
  const opened = new Map(findAll("details", old).map((each) => [each.id, each.open]));
  old.replaceWith(main);
  for (const typed of findAll("[data-act] input", old)) {
    const same = document.getElementById(typed.id);
    if (same) same.value = typed.value;
  }
  for (const each of findAll("details", main)) each.open = opened.get(each.id) ?? each.open;
  if (focused) {
    const same = findAll("a, button, input, select, summary", main).find((each) => keyOf(each) === keyOf(focused));
    (same ?? main).focus({ preventScroll: true });
  }
  if (find("#find")) startFinding();
  showRunning();
  showTimes();
}

async function refresh({ isAsked = false } = {}) {
  if (token() === null || codeIn(location.hash) || (document.hidden && !isAsked)) return;
  const mine = ++latest;
  const asked = { wall: Date.now(), steady: performance.now() };
  askedAt = asked.wall;
  try {
    const main = await fetchHtml(`page/view?${query()}`);
    if (mine !== latest) return;
    showTrouble();
    if (isAsked || !fetched || !isInUse()) {
      [fetched, trusted] = [asked, true];
      swap(main);
    }
  } catch (error) {
    if (mine !== latest) return;
    if (error.status === 403) return forgetToken("That is a pod's token. Sign in with one of your own.");
    trusted = false;
    const mayPass = ![404, 422].includes(error.status);
    showTrouble(error.message + (mayPass ? " This page tries again each minute." : ""), mayPass);
    showTimes();
  }
  find("#loading").hidden = true;
}

// The old view goes at once, so that nobody presses a button of one job under another's address.
async function arrive() {
  const rows = index;
  clearView();
  index = rows;
  showTrouble();
  showDoor();
  if (find("main").hidden) return;
  const view = query().get("view");
  for (const link of findAll("nav a")) {
    const isHere = view ? link.search === `?view=${view}` : !link.search && !query().toString();
    link.ariaCurrent = isHere ? "page" : null;
  }
  find("#loading").hidden = false;
  await refresh({ isAsked: true });
  scrollTo(0, history.state?.scrolled ?? 0);
  (find("#q:placeholder-shown") ?? find("main")).focus({ preventScroll: true });
}

function go(address) {
  history.replaceState({ scrolled: scrollY }, "");
  history.pushState(null, "", address === "?" ? location.pathname : address);
  arrive();
}

function refreshIfDue() {
  const isPast = (stamp) => Math.abs(now() - Date.parse(stamp.dateTime) - MINUTE) < MINUTE;
  const isChanging = find("[data-busy]") || findAll("[data-as=left]").some(isPast);
  // The rows of a search are many, so they are fetched again only once they have gone stale.
  if (find("#find") && isFresh()) return;
  if (Math.abs(Date.now() - askedAt) >= (isChanging && trusted ? 10 * SECOND : MINUTE)) refresh();
}
