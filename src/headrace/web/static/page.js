// What every page does: stays current, sends small forms by itself, and takes the keyboard.

/** Hold a stream open only while the tab shows, since a browser has few connections to one server. */
export function listen(address, heard) {
  let source = null;
  const update = () => {
    source?.close();
    const wanted = !document.hidden && address();
    source = wanted ? new EventSource(wanted) : null;
    source?.addEventListener("message", (event) => heard(JSON.parse(event.data)));
    // A stream that is refused is not tried again. If that is because the session has ended, go to the login.
    source?.addEventListener("error", async ({ target }) => {
      if (target.readyState === EventSource.CLOSED && (await fetch(location.href)).redirected) location.reload();
    });
  };
  document.addEventListener("visibilitychange", update);
  update();
  return update;
}

const FOCUSABLE = "a, button, summary";
/** Each live part as the server last sent it, so that one which has not changed is left as the user has it. */
const sent = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
let wanted = document.body.dataset.pulse;
let shown = wanted;
let isFetching = false;

function swap(old, fresh) {
  const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolled = old.querySelector(".flush")?.scrollLeft;
  old.replaceWith(fresh);
  fresh.querySelector(".flush")?.scrollTo(scrolled, 0);
  fresh.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

async function refresh(pulse) {
  wanted = pulse;
  if (isFetching) return;
  isFetching = true;
  try {
    while (shown !== wanted) {
      const fetched = wanted;
      const reply = await fetch(location.href);
      if (reply.redirected) return location.reload();
      if (!reply.ok) return;
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      const parts = [...page.querySelectorAll("[data-live]")];
      if (parts.some((part) => !sent.has(part.id))) return location.reload();
      for (const part of parts.filter((part) => sent.get(part.id) !== part.outerHTML)) {
        sent.set(part.id, part.outerHTML);
        swap(document.getElementById(part.id), part);
      }
      shown = fetched;
      document.dispatchEvent(new Event("refreshed"));
    }
  } finally {
    isFetching = false;
  }
}

listen(() => document.body.dataset.events, refresh);

document.addEventListener("change", ({ target }) => {
  if (target.form?.matches("[data-auto]") && target.type !== "search") target.form.requestSubmit();
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function nextInGrid(cell, [across, down]) {
  const rows = cell.closest("table").rows;
  let [x, y] = [cell.cellIndex + across, cell.parentElement.rowIndex + down];
  for (; rows[y] && x >= 0 && x < rows[0].cells.length; x += across, y += down) {
    const found = rows[y].cells[x]?.querySelector("a");
    if (found) return found;
  }
}

document.addEventListener("keydown", (event) => {
  const cell = event.target.closest?.(".grid td, .grid th");
  if (cell && ARROWS[event.key]) {
    event.preventDefault();
    nextInGrid(cell, ARROWS[event.key])?.focus();
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("[type=search]")?.focus();
  }
});
