// A window onto a log of any size: it follows the end, reaches back, and jumps to what the server finds.
import { listen } from "./page.js";

/** Past this many characters, following starts again from the log's end. */
const MOST_KEPT = 2_000_000;
const [view, earlier, latest, matches, search] = ["", "-earlier", "-latest", "-matches", "-search"].map((name) =>
  document.getElementById(`log${name}`),
);
const currentLog = () => document.getElementById("tries").dataset.log;
let log = currentLog();
let [start, end] = [Number(view.dataset.start), Number(view.dataset.end)];
let isFollowing = true;
let searches = 0;

const address = (part, query) => `${log.replace("?", `${part}?`)}&${new URLSearchParams(query)}`;
const ask = async (part, query) => (await fetch(address(part, query))).json();
const withoutColours = (text) => text.replace(/\x1b\[[0-9;]*m/g, "");

function show(piece) {
  view.textContent = withoutColours(piece.text);
  ({ start, end } = piece);
  earlier.hidden = start === 0;
  latest.hidden = isFollowing;
  view.scrollTop = isFollowing ? view.scrollHeight : 0;
}

function add(piece) {
  if (piece.start !== end || end - start > MOST_KEPT) return show(piece);
  const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  view.append(withoutColours(piece.text));
  end = piece.end;
  if (wasAtEnd) view.scrollTop = view.scrollHeight;
}

show({ text: view.textContent, start, end });
const reconnect = listen(() => log && isFollowing && address("/live", { start: end }), add);

async function jump(offset) {
  const piece = await ask("", offset === undefined ? {} : { start: offset });
  isFollowing = offset === undefined || (piece.end === piece.size && offset === 0);
  show(piece);
  reconnect();
}

function choice(text, action) {
  return Object.assign(document.createElement("button"), { className: "plain", textContent: text, onclick: action });
}

async function find(q, from) {
  const mine = ++searches;
  matches.hidden = !q || !log;
  if (matches.hidden) return;
  matches.textContent = "Searching…";
  let found = { matches: [], next: from };
  while (!found.matches.length && found.next !== null) {
    found = await ask("/search", { q, start: found.next });
    if (mine !== searches) return;
  }
  matches.replaceChildren(...found.matches.map(([offset, line]) => choice(withoutColours(line), () => jump(offset))));
  if (!found.matches.length) matches.append(from ? "No later line has this text." : "No line has this text.");
  else if (found.next !== null) matches.append(choice("Search further…", () => find(q, found.next)));
}

search.addEventListener("submit", (event) => {
  event.preventDefault();
  find(search.q.value, 0);
});

earlier.addEventListener("click", async () => {
  const piece = await ask("", { before: start });
  if (piece.start >= start) return;
  const below = view.scrollHeight;
  view.prepend(withoutColours(piece.text));
  view.scrollTop = view.scrollHeight - below - view.clientHeight / 2;
  start = piece.start;
  earlier.hidden = start === 0;
});

latest.addEventListener("click", () => jump());

document.addEventListener("refreshed", () => {
  if (currentLog() === log) return;
  log = currentLog();
  matches.hidden = true;
  if (log) jump();
});
