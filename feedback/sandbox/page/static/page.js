// Only parts marked data-live are replaced, so a half-typed comment and the chosen person survive a refresh.
const REFRESH_MS = 1000;
const DOUBLE_TAP_MS = 800;
const FINGER_PX = 30;
const GONE = "The sandbox has stopped.";
const token = document.querySelector("meta[name=token]").content;
const problem = document.getElementById("problem");
const draft = document.getElementById("draft");
let newest = 0;
let acting = false;
let lastTap = null;

function tell(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

async function ask(options) {
  try {
    const reply = await fetch(location.pathname, options);
    const text = await reply.text();
    if (!reply.ok) tell(text);
    else if (options || problem.textContent === GONE) tell("");
    return reply.ok ? text : null;
  } catch {
    tell(GONE);
    return null;
  }
}

async function refresh() {
  const mine = ++newest;
  const text = await ask();
  if (text === null || mine !== newest) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!part.isEqualNode(next)) part.replaceWith(next);
  }
}

async function act(button) {
  const action = button.dataset.action;
  const comment = draft.value;
  const who = document.querySelector("[name=who]:checked").value;
  const before = document.querySelectorAll(".comment").length;
  const body = new URLSearchParams({ token, who, action, value: button.value, comment });
  if ((await ask({ method: "POST", body })) === null) return;
  if (draft.value.startsWith(comment)) draft.value = draft.value.slice(comment.length);
  await refresh();
  document.querySelectorAll(".comment")[before]?.scrollIntoView({ block: "center" });
}

// The second half of a double tap would take the label off again, or hit whatever has scrolled under the finger.
function repeats({ clientX: x, clientY: y, timeStamp: at }) {
  const last = lastTap;
  lastTap = { x, y, at };
  return last && at - last.at < DOUBLE_TAP_MS && Math.hypot(x - last.x, y - last.y) < FINGER_PX;
}

document.addEventListener("input", () => (lastTap = null));
document.addEventListener("click", async (event) => {
  const { target } = event;
  if (!target.dataset.action || repeats(event) || acting) return;
  acting = true;
  document.body.ariaBusy = "true";
  await act(target);
  acting = false;
  document.body.ariaBusy = "false";
});

setInterval(() => acting || document.hidden || refresh(), REFRESH_MS);
