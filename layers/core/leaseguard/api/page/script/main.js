// This file joins the page's events to the functions above.

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 3 * SECOND);
}

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("a, button");
  if (!pressed) return;
  if (pressed.matches("[data-copy]")) return copy(pressed);
  if (pressed.matches("[data-act]")) return act(pressed);
  if (pressed.matches("#more")) return showMore();
  if (pressed.matches("#older")) return loadOlder();
  if (pressed.matches("#trouble button")) return fetched ? refresh({ isAsked: true }) : arrive();
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (isServed && pressed.matches("a[href^='?']") && !opensElsewhere) {
    event.preventDefault();
    if (pressed.matches("#sign-out")) signOut();
    else go(pressed.getAttribute("href"));
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.matches("#sign-in")) signIn();
  else if (form.matches("#redeem")) redeem(codeIn(location.hash), form.querySelector("button"));
  else if (form.matches("[data-act]")) act(form);
  else find("#find .rows a")?.focus();
});

document.addEventListener("input", (event) => event.target.closest("#find") && search());
document.addEventListener("visibilitychange", showTimes);
setInterval(showTimes, SECOND);

if (isServed) {
  history.scrollRestoration = "manual";
  addEventListener("popstate", arrive);
  addEventListener("online", () => refresh());
  addEventListener("storage", (event) => event.key === TOKEN && arrive());
  document.addEventListener("visibilitychange", refreshIfDue);
  setInterval(refreshIfDue, SECOND);
  arrive();
} else {
  startFinding();
}
