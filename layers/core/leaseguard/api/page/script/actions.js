// This file carries out what a button says: it asks first, calls the API, and follows the result.

const running = new Set();
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
const fill = (text, answer) => text.replace(/\{(\w+)\}/g, (_, name) => answer[name] ?? "");

// A disabled button would lose the keyboard's focus.
const isBusy = (button) => button.ariaDisabled === "true";
function setBusy(button, busy) {
  button.ariaDisabled = busy ? "true" : null;
}

function showRunning() {
  for (const each of findAll("[data-act]")) {
    setBusy(each.querySelector("button") ?? each, running.has(each.dataset.act));
  }
}

function newResult() {
  const result = find("#result").content.firstElementChild.cloneNode(true);
  result.querySelector("button").addEventListener("click", () => result.remove());
  for (const earlier of findAll("#tray > :not(.busy)")) earlier.remove();
  return (tone, ...sentences) => {
    if (!tone || token() === null) return result.remove();
    result.className = `notice ${tone}`;
    result.querySelector("p").textContent = sentences.join(" ");
    if (!result.isConnected) find("#tray").append(result);
  };
}

function confirmed(title, lines, label) {
  const dialog = find("dialog");
  const paragraph = (line) => Object.assign(document.createElement("p"), { textContent: line });
  find("#question").textContent = title;
  find("dialog div").replaceChildren(...lines.map(inLocalTime).map(paragraph));
  find("#yes").textContent = label;
  dialog.returnValue = "";
  dialog.showModal();
  const shownAt = performance.now();
  // The second half of a double tap must not answer a question that nobody has read.
  find("#yes").onclick = (event) => event.detail < 2 && performance.now() - shownAt > 400 && dialog.close("yes");
  find("#no").onclick = () => dialog.close();
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue === "yes")));
}

function inLocalTime(text) {
  const stamp = /(\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC/g;
  return text.replace(stamp, (whole, day, time) => {
    const at = Date.parse(`${day}T${time}Z`);
    return Number.isNaN(at) ? whole : localTime.format(at);
  });
}

// Somebody else may act while the question is open, so it is fetched again after the answer.
async function isAgreed({ ask, label }) {
  for (let agreed = null; ; ) {
    const { title, lines, basis } = await fetchJson("GET", `page/question${ask}`);
    if (basis === agreed) return true;
    const changed = agreed === null ? [] : ["This has changed while you were reading."];
    if (!(await confirmed(title, [...changed, ...lines], label))) return false;
    agreed = basis;
  }
}

async function send({ method, path, body, label }) {
  try {
    return await fetchJson(method, path, body);
  } catch (error) {
    if (error.status === 0 || error.status >= 500) {
      error.message += " It may or may not have been done; see how things stand before you try again.";
    }
    if (error.status !== 409 || !error.message.startsWith("Discard: ") || body?.discard) throw error;
    // The last sentence tells a program how to agree.
    const why = error.message.slice("Discard: ".length).split(/(?<=\.) (?=[A-Z])/).slice(0, -1);
    if (!(await confirmed("This erases data", why.map(asSentence), `${label} anyway`))) return null;
    return send({ method, path, label, body: { ...body, discard: true } });
  }
}

async function outcomeOf(address, tell) {
  for (let turn = 0; token() !== null; turn += 1) {
    try {
      const outcome = await fetchJson("GET", `page/outcome${address}`);
      if (outcome.state === "failed") throw new Failure(outcome.message, 409);
      if (outcome.state !== "busy") return outcome;
      tell(outcome.message);
    } catch (error) {
      if (error.status >= 400 && error.status < 500 && error.status !== 429) throw error;
      tell(`The guard has the request. ${error.message} Still trying to learn the result…`);
    }
    if (turn === 0) refresh({ isAsked: true });
    await sleep(Math.min(1 + turn / 2, 5) * SECOND);
  }
  throw new Failure("You are signed out.");
}

// The call has worked, but these say that it may not have done what was hoped.
function cautions(answer, isLast) {
  const isDown = isLast && ["lost", "budget_exceeded", "paused"].includes(answer.state);
  const said = [isDown && "It is not running.", answer.caveat, ...(answer.warnings ?? [])];
  return said.filter(Boolean).map((text) => text.replaceAll("`", ""));
}

// This returns whether all was done.
async function carryOut(requests, say) {
  const done = [];
  const report = (tone, ...more) => say(tone, ...[...done, ...more].map(inLocalTime));
  const warn = (event) => event.preventDefault();
  let tone = "well";
  try {
    // Every question comes first, so that a Cancel leaves nothing half done.
    for (const request of requests.filter((each) => each.ask)) {
      if (!(await isAgreed(request))) return say(null);
    }
    addEventListener("beforeunload", warn); // Only this tab knows of the steps that are left.
    for (const request of requests) {
      const isLast = request === requests.at(-1);
      report("busy", `${request.label}…`);
      const answer = await send(request);
      if (answer === null) return report(done.length && "warning", "Nothing more was done.");
      if (isLast) removeEventListener("beforeunload", warn);
      if (request.follow) {
        const outcome = await outcomeOf(fill(request.follow, answer), (step) => report("busy", step));
        done.push(outcome.message);
        if (outcome.state === "waiting") tone = "warning";
      } else {
        done.push(fill(request.done, answer), ...cautions(answer, isLast));
        if (cautions(answer, isLast).length) tone = "warning";
      }
    }
    report(tone);
    return true;
  } catch (error) {
    report("urgent", error.message.replace(/^\w+: (.)/, (_, first) => first.toUpperCase()));
  } finally {
    removeEventListener("beforeunload", warn);
  }
}

async function act(control) {
  const key = control.dataset.act;
  if (running.has(key)) return;
  const requests = JSON.parse(key);
  const field = control.querySelector("input");
  if (field) {
    requests[0].body[field.name] = field.value.trim().replace(/^\$(?=\d)/, "");
    requests[0].label = control.querySelector("button").textContent;
  }
  running.add(key);
  showRunning();
  // The button stays in its place for a moment, or a double tap could press its successor.
  const [isDone] = await Promise.all([carryOut(requests, newResult()), sleep(600)]);
  if (field && isDone) document.getElementById(field.id)?.form.reset();
  index = null;
  await refresh({ isAsked: true });
  running.delete(key);
  showRunning();
}
