// The gallery and the review desk. Names reach the page only as text nodes and attribute values.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const decisions = new Decisions(data.id);
const PAGE = 24;
const MATCHES = 8;

const VIEWS = {
  queue: (item) => item.turn !== null,
  relabel: (item) => item.verdict === "relabel",
  review: (item) => item.verdict === "review",
  drop: (item) => item.verdict === "drop",
  keep: (item) => item.verdict === "keep",
  copies: (item) => item.duplicate_of !== null,
  decided: (item) => decisions.get(item.key) !== undefined,
  pair: (item) => item.given === state.given && item.suggested === state.likely,
};
const state = { view: "queue", given: "", likely: "", items: [], at: 0 };

const number = (count) => count.toLocaleString("en");
const percent = (share) => (share === null ? "" : `${Math.round(100 * share)}%`);
const current = () => state.items[state.at];

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function picture({ row, key }) {
  const src = data.pictures?.[row];
  if (!src) return element("span", { className: "small" }, "No picture");
  // Only the tiniest pictures are PNG, and they read best with their pixels showing.
  return element("img", { src, alt: key, className: src.startsWith("data:image/png") ? "tiny" : "" });
}

function inClass(item) {
  const name = data.classes[$("class").value];
  return name === undefined || [item.given, item.suggested, item.label].includes(name);
}

/** Applies the filters, and goes to the first row that is not decided. */
function filter(choice = {}) {
  Object.assign(state, choice);
  state.items = data.items.filter((item) => VIEWS[state.view](item) && inClass(item));
  // Storage order is shuffled, so a verdict's first page is not made of its weakest cases.
  if (state.view !== "queue") state.items.sort((a, b) => a.row - b.row);
  state.at = Math.max(0, state.items.findIndex((item) => !VIEWS.decided(item)));
  draw();
}

function go(at) {
  state.at = Math.max(0, Math.min(at, state.items.length - 1));
  draw();
}

function draw() {
  for (const button of $("views").children) {
    const { view } = button.dataset;
    const count = data.items.filter((item) => VIEWS[view](item) && inClass(item)).length;
    const part = !$("class").value && data.totals[view] > count;
    button.lastChild.textContent = number(count) + (part ? ` of ${number(data.totals[view])}` : "");
    button.ariaPressed = view === state.view;
    button.hidden = !count && view !== state.view && view !== "queue";
  }
  $("tally").textContent = `${number(decisions.size)} decided`;
  $("download").disabled = !decisions.size;
  $("undo").disabled = !decisions.canUndo;
  $("unsaved").hidden = decisions.durable;
  $("scope").textContent = scope();
  $("desk").parentNode.hidden = !current();
  if (!current()) return;
  drawDesk(current());
  drawCards();
}

function scope() {
  const { view, items } = state;
  const here = data.items.filter(VIEWS[view]).length;
  const total = data.totals[view] ?? here;
  const part = total > here ? `This page holds ${number(here)} of ${number(total)}; labels.csv has all.` : "";
  if (!items.length) return `Nothing to show. ${part}`;
  if (view === "pair") return `Given as ${state.given}, and looks like ${state.likely}.`;
  if (view === "queue") return "The pictures whose label is likeliest to be still wrong come first.";
  return part;
}

function drawDesk(item) {
  const decided = decisions.get(item.key);
  const disputed = item.given !== null && item.given !== item.suggested;
  const other = decided === item.given || decided === item.suggested ? undefined : decided;
  $("picture").replaceChildren(picture(item));
  $("verdict").textContent = item.verdict;
  $("verdict").className = `tag ${item.verdict}`;
  $("reason").textContent = item.reason;
  $("key").textContent = item.key;
  const agreed = item.given === item.suggested;
  offer("accept", agreed ? "Accept the given label" : "Accept the suggestion", item.suggested, item.confidence);
  offer("reject", "Reject it, keep the given label", item.given, item.p_given);
  $("reject").hidden = !disputed;
  $("choose").querySelector("b").textContent = other ?? "";
  $("choose").ariaPressed = other !== undefined;
  // A row with no readable picture has no suggestion, and no label can save it.
  $("choose").parentNode.hidden = item.suggested === null;
  $("related").replaceChildren(
    ...related("Near-copy of", item.original ? [item.original] : []),
    ...related("Nearest pictures", item.neighbours),
  );

  function offer(id, text, label, probability) {
    $(id).querySelector("small").textContent = text;
    $(id).querySelector("b").textContent = label;
    $(id).querySelector("output").textContent = percent(probability);
    $(id).ariaPressed = decided === label;
  }
}

function related(title, rows) {
  const figures = rows.map((row) =>
    element(
      "figure",
      { title: row.key },
      element("div", { className: "frame" }, picture(row)),
      element("figcaption", {}, row.label ?? ""),
    ),
  );
  const group = element("div", {}, element("p", { className: "small" }, title), ...figures);
  return rows.length && data.pictures ? [group] : [];
}

function drawCards() {
  const first = state.at - (state.at % PAGE);
  const items = state.items.slice(first, first + PAGE);
  const focused = $("cards").contains(document.activeElement);
  $("cards").replaceChildren(...items.map((item, at) => element("li", {}, card(item, first + at))));
  if (focused) $("cards").querySelector("[aria-current=true]").focus({ preventScroll: true });
  $("place").textContent = `${number(first + 1)} to ${number(first + items.length)} of ${number(state.items.length)}`;
  $("earlier").disabled = first === 0;
  $("later").disabled = first + PAGE >= state.items.length;
}

function card(item, at) {
  const decided = decisions.get(item.key);
  const then = decided ?? item.suggested ?? item.given;
  const lines = [element(item.given === then ? "b" : "span", {}, item.given ?? "no label")];
  if (then !== item.given) lines.push(element("b", {}, `→ ${then}`));
  const onclick = () => {
    go(at);
    revealDesk();
  };
  const className = `card ${item.verdict}${decided === undefined ? "" : " decided"}`;
  return element(
    "button",
    { className, title: item.key, ariaCurrent: at === state.at, onclick },
    element("span", { className: "frame" }, picture(item)),
    ...lines,
  );
}

/** Scrolls to the desk if its picture is out of sight, and says whether it was. */
function revealDesk() {
  const { top, bottom } = $("picture").getBoundingClientRect();
  const middle = (top + bottom) / 2;
  if (middle > 0 && middle < innerHeight) return false;
  $("desk").scrollIntoView({ block: "nearest" });
  return true;
}

function decide(label) {
  decisions.set(current().key, label);
  go(state.at + 1);
}

function choose() {
  $("search").value = "";
  search();
  $("chooser").showModal();
}

function search() {
  const typed = $("search").value;
  const lower = typed.toLowerCase();
  const rank = (name) => (name === typed ? 0 : name.toLowerCase().startsWith(lower) ? 1 : 2);
  const names = data.classes.filter((name) => name.toLowerCase().includes(lower));
  names.sort((a, b) => rank(a) - rank(b));
  const pick = (name) => () => {
    $("chooser").close();
    decide(name);
  };
  const buttons = names.slice(0, MATCHES).map((name) => element("button", { onclick: pick(name) }, name));
  const rest = names.length ? `and ${number(names.length - MATCHES)} more` : "No class has this name.";
  const complete = names.length && names.length <= MATCHES;
  $("matches").replaceChildren(...buttons, complete ? "" : element("p", { className: "small" }, rest));
}

function undo() {
  const key = decisions.undo();
  const at = state.items.findIndex((item) => item.key === key);
  go(at < 0 ? state.at : at);
}

function download() {
  const file = new Blob([decisions.csv(data.trusted ?? [])], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "decisions.csv" }).click();
}

const readable = (action) => () => current().suggested !== null && action();
const ACTIONS = {
  accept: readable(() => decide(current().suggested)),
  // With no other label to fall back on, a rejection needs a class.
  reject: readable(() => ($("reject").hidden ? choose() : decide(current().given))),
  choose: readable(choose),
  back: () => go(state.at - 1),
  next: () => go(state.at + 1),
  earlier: () => go(state.at - (state.at % PAGE) - PAGE),
  later: () => go(state.at - (state.at % PAGE) + PAGE),
  undo,
  download,
};
const KEYS = { a: "accept", r: "reject", c: "choose", u: "undo", arrowleft: "back", arrowright: "next" };

for (const [id, action] of Object.entries(ACTIONS)) $(id).onclick = action;
for (const link of document.querySelectorAll("[data-view]")) {
  link.onclick = () => {
    if (link.tagName === "A") $("class").value = "";
    filter({ ...link.dataset });
  };
}

let byKeyboard = false;
$("class").append(...data.classes.map((name, at) => element("option", { value: at }, name)));
$("class").onpointerdown = () => (byKeyboard = false);
$("class").onkeydown = (event) => {
  byKeyboard = true;
  if (event.key === "Escape") $("class").blur();
};
$("class").onchange = () => {
  // While the list has the focus, letters search it and decide nothing.
  if (!byKeyboard) $("class").blur();
  filter();
};

$("search").oninput = search;
$("chooser").onkeydown = (event) => {
  const stops = [$("search"), ...$("matches").querySelectorAll("button")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) stops[stops.indexOf(event.target) + step]?.focus();
  else if (event.key === "Enter" && event.target === $("search")) stops[1]?.click();
  else return;
  event.preventDefault();
};

addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  const elsewhere = $("chooser").open || event.target === $("class");
  if (!action || elsewhere || !current() || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // Neither a key that is held down nor one that is pressed far from the picture decides.
  const moves = action === "back" || action === "next";
  if (!revealDesk() && (moves || !event.repeat)) ACTIONS[action]();
});
addEventListener("storage", () => {
  decisions.load();
  draw();
});

filter();
