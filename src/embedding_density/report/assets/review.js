// The review page: one item at a time to label, and a grid of all of them.

const LOOK_AHEAD = 4, GRID_SIZE = 60, MAX_MATCHES = 8, MAX_CACHED = 600, MAX_UNDO = 200, SEARCH_DELAY_MS = 120;
const SKIPPED = "";
// The classes, and the other things that stay the same.
let setup;
// The item on the page comes first, and then those that follow it among the items that `scope` selects.
let queue = [], scope = { status: "open" };
// While a label is being saved, keys are ignored: they were meant for an item that has not been seen yet.
let isBusy = false;
let matches = [], selected = 0, gridStart = 0, searchTimer;
const previews = new Map(), latestCalls = {};
const undoable = JSON.parse(sessionStorage.undoable ?? "[]");

const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
const titleOf = (label) => setup.classes.find(({ name }) => name === label)?.title ?? label;
const showProblem = (error) => (byId("problem").textContent = error?.message ?? "");

/** Call a route, and hand its answer on unless a later call for the same purpose has begun. */
async function whenLatest(purpose, path, use) {
  const turn = (latestCalls[purpose] = Symbol());
  const answer = await call(path);
  if (turn === latestCalls[purpose]) use(answer);
}

/** Give a preview, or its promise if it has not come yet. */
function previewOf(asked) {
  const path = `preview?${query(asked)}`;
  if (!previews.has(path)) {
    if (previews.size >= MAX_CACHED) previews.delete(previews.keys().next().value);
    const coming = call(path);
    previews.set(path, coming);
    coming.then((preview) => previews.set(path, preview), () => previews.delete(path));
  }
  return previews.get(path);
}
const baseOf = (id, large) => previewOf({ base: id, large });

function refreshProgress() {
  return whenLatest("progress", "progress", ({ total, labeled, skipped, audit, verdict }) => {
    Object.assign(byId("done"), { max: total, value: labeled });
    byId("count").textContent = `${number(labeled)} of ${number(total)} labeled${skipped ? `, ${number(skipped)} skipped` : ""}`;
    byId("audit").replaceChildren(element("b", {}, "Audit: "), audit);
    byId("audit").dataset.verdict = verdict;
    byId("finished-title").textContent = labeled === total ? "Every item has a label." : "No item is left here.";
    Object.assign(byId("show-skipped"), { hidden: !skipped, textContent: `Go through the ${number(skipped)} skipped` });
  }).catch(showProblem);
}

function drawChoice({ key, name, title, is_candidate, example }) {
  const preview = example && drawPreview(baseOf(example), `An example of ${title}`);
  const kind = is_candidate ? "button.candidate" : "button";
  return element(kind, { onclick: () => label(name) }, element("kbd", {}, key), element("span", {}, title), preview);
}

function drawItem() {
  const [card] = queue;
  byId("work").hidden = !card;
  byId("finished").hidden = Boolean(card);
  byId("scope").hidden = String(query(scope)) === "status=open";
  byId("scope").firstChild.textContent = `Only items that match: ${Object.values(scope).filter(Boolean).join(", ") || "all"}.`;
  byId("undo").disabled = byId("undo-last").disabled = !undoable.length;
  find("");
  if (!card) return;
  const enlarge = (name, preview) => openLargeView([element("div.stage", {}, drawPreview(preview, name)), element("p", {}, name)]);
  byId("stage").replaceChildren(drawPreview(previewOf({ item: card.key, large: true }), card.id));
  // On a phone, the choices may lie below the picture.
  if (byId("stage").getBoundingClientRect().top < 0) byId("stage").scrollIntoView();
  byId("summary").replaceChildren(...drawSummary({ ...card, label: card.label && titleOf(card.label) }));
  byId("choices").replaceChildren(...card.choices.map(drawChoice));
  byId("nearest").replaceChildren(...drawNeighbors(card, baseOf, (id) => enlarge(id, baseOf(id, true))));
}

/** Fetch the items that follow the one on the page, and their pictures, so that each is there at once. */
function lookAhead() {
  const [current] = queue;
  return whenLatest("queue", `items?${query({ ...scope, after: current?.key, limit: LOOK_AHEAD })}`, ({ cards }) => {
    queue = current ? [current, ...cards] : cards;
    if (!current) drawItem();
    for (const card of queue) {
      previewOf({ item: card.key, large: true });
      [...card.neighbors.map(({ id }) => id), ...card.choices.map(({ example }) => example)].forEach((id) => id && baseOf(id));
    }
  });
}

/** Put the first of these cards on the page or, with none, the first item of the scope. */
async function goTo(cards) {
  queue = cards;
  if (cards.length) drawItem();
  const following = lookAhead().catch(showProblem);
  if (!cards.length) await following;
}

/** Save a change of label, and call `then` once it is on disk. A failure leaves the page as it is. */
async function save(change, then) {
  if (isBusy) return;
  isBusy = true;
  try {
    const saved = await call("label", change);
    showProblem(null);
    await then(saved);
    sessionStorage.undoable = JSON.stringify(undoable.slice(-MAX_UNDO));
  } catch (error) {
    showProblem(new Error(`Not saved. ${error.message}`));
    if (error.status === 409) await goTo([error.body.card]);
  } finally {
    isBusy = false;
    refreshProgress();
  }
}

function label(name) {
  const [card] = queue;
  if (!card || isBusy) return;
  if (name === SKIPPED && card.label !== null) return goTo(queue.slice(1));
  return save({ key: card.key, label: name, previous: card.label }, (saved) => {
    undoable.push({ key: card.key, label: card.label, previous: saved.label });
    if (saved.label && saved.label !== setup.no_class && !setup.classes.some((each) => each.name === saved.label)) {
      setup.classes.push({ name: saved.label, title: saved.label });
    }
    byId("last").textContent = saved.label ? `Saved: ${card.id} is ${titleOf(saved.label)}.` : `Skipped ${card.id}.`;
    return goTo(queue.slice(1));
  });
}

async function undo() {
  if (isBusy || !undoable.length) return;
  const change = undoable.at(-1);
  await save(change, (card) => {
    undoable.pop();
    byId("last").textContent = `Undone: ${card.id}.`;
    return goTo([card]);
  });
  // Another tab has changed that label since, so this step would fail for ever.
  if (undoable.at(-1) === change && queue[0]?.key === change.key) undoable.pop();
}

/** List the classes that match what was typed, best first, and offer it as a new class. */
function find(typed) {
  const plain = (text) => text.toLowerCase().replace(/[\s_-]+/g, " ").trim(), wanted = plain(typed);
  const rank = ({ name, title, synonyms }) => {
    const all = plain(`${title} ${name} ${synonyms ?? ""}`);
    return [[name, title].map(plain).includes(wanted), all.startsWith(wanted), all.includes(` ${wanted}`), all.includes(wanted)].indexOf(true);
  };
  const ranked = wanted ? [...setup.classes, { name: setup.no_class, title: setup.no_class }].map((each) => ({ ...each, rank: rank(each) })).filter((each) => each.rank >= 0) : [];
  matches = ranked.sort((one, other) => one.rank - other.rank || one.title.length - other.title.length).slice(0, MAX_MATCHES);
  // A typing error must not become a class, so that takes a deliberate choice.
  const first = matches.length ? 0 : -1;
  if (wanted && matches[0]?.rank !== 0) matches.push({ name: typed.trim(), title: `Add the new class “${typed.trim()}” (↓, Enter)` });
  byId("find").value = typed;
  if (!typed) byId("find").blur();
  select(first);
}

function select(position) {
  selected = position;
  const option = ({ name, title }, at) => element("div", { role: "option", ariaSelected: at === selected, onclick: () => label(name) }, title);
  byId("matches").replaceChildren(...matches.map(option));
  byId("find").ariaExpanded = matches.length > 0;
}

function onFindKey(event) {
  const actions = {
    Enter: () => matches[selected] && label(matches[selected].name),
    ArrowDown: () => select(Math.min(selected + 1, matches.length - 1)),
    ArrowUp: () => select(Math.max(selected - 1, 0)),
    Escape: () => find(""),
  };
  return event.isComposing ? null : actions[event.key];
}

function onItemKey({ key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey) return key === "z" && !altKey ? undo : null;
  const choice = queue[0]?.choices.find((each) => each.key === key);
  if (choice) return () => label(choice.name);
  // The letter itself goes on to the field.
  if (/^\p{L}$/u.test(key)) byId("find").focus();
  return { "-": () => label(setup.no_class), ArrowRight: () => label(SKIPPED), ArrowLeft: undo, "/": () => byId("find").focus() }[key];
}

const gridFilters = () => Object.fromEntries(new FormData(byId("filters")));

function drawTile(card) {
  const open = () => {
    scope = { ...gridFilters(), status: gridFilters().status || "open" };
    showView("item");
    goTo([card]);
  };
  const state = card.label === null ? card.prediction && `predicted ${card.prediction}` : card.label ? `✓ ${titleOf(card.label)}` : "skipped";
  const contents = [drawPreview(previewOf({ item: card.key }), card.id), drawHeading({ ...card, label: null }), element("p", {}, state)];
  return element("article.card", {}, element("button.plain", { onclick: open }, ...contents));
}

function drawGrid(start) {
  return whenLatest("grid", `items?${query({ ...gridFilters(), offset: start, limit: GRID_SIZE })}`, ({ total, cards }) => {
    gridStart = start;
    byId("range").value = total ? `${number(start + 1)} to ${number(start + cards.length)} of ${number(total)}` : "No item matches.";
    byId("earlier").disabled = !start;
    byId("later").disabled = start + GRID_SIZE >= total;
    byId("grid").replaceChildren(...cards.map(drawTile));
  }).catch(showProblem);
}

function showView(name) {
  for (const view of ["item", "grid"]) {
    byId(`${view}-view`).hidden = view !== name;
    byId(`show-${view}`).ariaPressed = view === name;
  }
  scrollTo(0, 0);
  if (name === "grid") drawGrid(0);
}

function setScope(status) {
  scope = { status };
  goTo([]);
}

async function start() {
  setup = await call("setup");
  byId("file").textContent = setup.file;
  byId("filters").elements.class.append(...setup.classes.map(({ name, title }) => new Option(title, name)));
  const clicks = {
    "show-item": () => showView("item"), "show-grid": () => showView("grid"),
    none: () => label(setup.no_class), skip: () => label(SKIPPED), undo, "undo-last": undo,
    "show-skipped": () => setScope("skipped"), "whole-queue": () => setScope("open"),
    earlier: () => drawGrid(gridStart - GRID_SIZE), later: () => drawGrid(gridStart + GRID_SIZE),
  };
  for (const [id, onclick] of Object.entries(clicks)) byId(id).onclick = onclick;
  // Or Space and Enter would press that button again, for the next item.
  byId("item-view").onclick = ({ target, detail }) => detail && target.closest("button")?.blur();
  byId("find").oninput = ({ target }) => find(target.value);
  byId("filters").onsubmit = (event) => event.preventDefault();
  byId("filters").oninput = () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => drawGrid(0), SEARCH_DELAY_MS);
  };
  document.onkeydown = (event) => {
    if (byId("item-view").hidden || byId("large-view").open || !byId("sign-in").hidden) return;
    const action = event.target === byId("find") ? onFindKey(event) : onItemKey(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action();
  };
  // Another tab may have labeled what this one shows.
  document.onvisibilitychange = async () => {
    if (document.hidden || isBusy) return;
    const before = byId("count").textContent;
    await refreshProgress();
    if (byId("count").textContent !== before && !isBusy) goTo([]);
  };
  await Promise.all([goTo([]), refreshProgress()]);
  byId("main").hidden = false;
}

start().catch(showProblem);
