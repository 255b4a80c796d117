// This file searches the rows in the browser, so that typing waits for no answer.

const ROWS_AT_ONCE = 50;
const LISTS = ["findings", "jobs", "rentals"];
let index = null; // It is kept between views, so that Back returns to the same rows at once.
let rowsShown = ROWS_AT_ONCE;

function addRows(to, elements) {
  for (const element of elements) {
    const { list, account, state, rate } = element.dataset;
    const order = state === "ended" ? LISTS.length : LISTS.indexOf(list);
    const text = element.textContent.toLowerCase();
    const title = element.querySelector("b").textContent.toLowerCase();
    to.rows.push({ element, list, account, state, order, text, title, rate: Number(rate ?? 0) });
  }
  to.rows.sort((a, b) => a.order - b.order || b.rate - a.rate);
}

// Finished jobs have no bound, so they are fetched a page at a time, when they are wanted.
async function loadList(to, name, after = "") {
  to.loading += 1;
  showRows();
  try {
    do {
      const page = await fetchHtml(`page/rows/${name}${after && `?after=${after}`}`);
      addRows(to, page.children);
      after = page.dataset.next;
      if (name === "finished") to.older = after;
      showRows();
    } while (after && name !== "finished" && to === index);
  } catch (error) {
    to.failure = error.message;
  }
  to.loading -= 1;
  showRows();
}

function loadOlder() {
  const after = index.older;
  index.older = "";
  loadList(index, "finished", after);
}

function startFinding() {
  if (!isServed) {
    index = { rows: [], loading: 0 };
    addRows(index, findAll("#find .rows > li"));
  } else {
    const asked = new URLSearchParams(location.search);
    for (const field of find("#find form").elements) {
      field.value = asked.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.value = "";
    }
    if (!index || index.failure || Date.now() - index.at > MINUTE) {
      index = { rows: [], loading: 0, at: Date.now() };
      for (const name of [...LISTS, "finished"]) loadList(index, name);
    }
  }
  showRows();
}

function search() {
  rowsShown = ROWS_AT_ONCE;
  if (isServed) {
    const given = [...new FormData(find("#find form"))].filter(([, text]) => text);
    history.replaceState(null, "", `?${new URLSearchParams([["view", "find"], ...given])}`);
  }
  showRows();
}

function matching({ q, list, state, account }) {
  const phrase = q.trim().toLowerCase();
  const words = phrase.split(/\s+/);
  const found = index.rows.filter(
    (row) =>
      (!list || row.list === list) &&
      (!state || row.state === state) &&
      (!account || row.account === account) &&
      words.every((word) => row.text.includes(word)),
  );
  // The thing that has just this name comes before all that only mention it.
  const isNamed = (row) => row.title.endsWith(` ${phrase}`);
  return phrase ? [...found.filter(isNamed), ...found.filter((row) => !isNamed(row))] : found;
}

function showRows() {
  if (!find("#find") || !index) return;
  const asked = Object.fromEntries(new FormData(find("#find form")));
  const found = matching(asked);
  const mayBeOlder = index.older && ["", "jobs"].includes(asked.list) && ["", "ended"].includes(asked.state);
  if (mayBeOlder && asked.q.trim() && !found.length && !index.loading) return loadOlder();

  const shown = found.slice(0, rowsShown).map((row) => row.element);
  const list = find("#find .rows");
  // Putting the same rows back would take the focus from them.
  if (shown.length !== list.children.length || shown.some((row, at) => row !== list.children[at])) {
    const focused = document.activeElement;
    list.replaceChildren(...shown);
    if (list.contains(focused)) focused.focus({ preventScroll: true });
  }
  const [some, all] = [found, index.rows].map((rows) => rows.length.toLocaleString("en"));
  const counts = some === all ? `${all} in all` : `${some} of ${all} match`;
  const failure = index.failure ? ` Some rows are missing. ${index.failure}` : "";
  find("#matches").textContent = `${counts}${index.loading ? ", and still loading…" : "."}${failure}`;
  find("#more").hidden = found.length <= rowsShown;
  find("#older").hidden = !mayBeOlder;
  const id = asked.q.trim().split("/").at(-1);
  find("#by-id").hidden = !(isServed && !found.length && !index.loading && /^[a-z\d][\w-]*$/i.test(id));
  find("#by-id").href = `?${new URLSearchParams({ rental: id })}`;
  showTimes();
}

function showMore() {
  const first = rowsShown;
  rowsShown *= 4;
  showRows();
  find("#find .rows").children[first].querySelector("a")?.focus({ preventScroll: true });
}
