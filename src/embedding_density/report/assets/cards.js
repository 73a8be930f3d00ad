// What every page draws: previews, cards, and the large view. Outside text enters only as text, never as markup.

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Make an element from a tag with classes, such as "p.muted", its properties and its children. */
function element(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const badge = (reason) => element(`span.badge.${reason}`, {}, reason === "blind" ? "blind check" : reason);

const definitions = (values) =>
  Object.entries(values).map(([name, value]) => element("div", {}, element("dt", {}, name), " ", element("dd", {}, value)));

/** Draw a preview, or a promise of one: a picture, a text, or why there is neither. */
function drawPreview(preview, name) {
  const box = element("div.preview.loading", { title: name });
  const fill = ({ image, text, problem }) => {
    box.classList.remove("loading");
    if (image) box.append(element("img", { src: image, alt: name }));
    if (text) box.append(element("div.text", { dir: "auto" }, text));
    if (problem) box.append(element("div.absent", {}, `No preview: ${problem}`));
  };
  if (preview instanceof Promise) preview.then(fill, (error) => fill({ problem: error.message }));
  else fill(preview ?? {});
  return box;
}

/** Draw a card's id and reason, and its label if it has one. */
function drawHeading(card) {
  const label = card.label && element("span.muted", {}, ` labeled ${card.label}`);
  return element("p", {}, card.reason && badge(card.reason), " ", card.is_wrong && badge("wrong"), " ", element("b", {}, card.id), label);
}

const drawSummary = (card) => [
  drawHeading(card),
  element("p.why", {}, card.why),
  element("dl.facts", {}, ...definitions(card.facts)),
];

/** Draw a card's nearest base items. `baseOf(id, isLarge)` gives their previews, and a click calls `onPick(id)`. */
function drawNeighbors(card, baseOf, onPick) {
  const figures = card.neighbors.map(({ id, label, distance }) => {
    const preview = drawPreview(baseOf(id), id);
    const button = element("button.plain", { onclick: () => onPick(id), ariaLabel: `Enlarge ${id}` }, preview);
    const caption = `${label ?? `item ${id}`} · ${distance.toFixed(3)}`;
    return element("figure", {}, button, element("figcaption", { title: id }, caption));
  });
  if (!figures.length) return [];
  return [element("h3", {}, "Nearest base items, with their label and distance"), element("div.neighbors", {}, ...figures)];
}

/** Open the large view with these contents. With `step(by)`, it has buttons and keys for the items beside it. */
function openLargeView(contents, step) {
  const dialog = byId("large-view");
  const stepButton = (name, by) => step && element("button", { onclick: () => step(by) }, name);
  const close = element("button", { onclick: () => dialog.close() }, "Close");
  dialog.replaceChildren(element("nav", {}, stepButton("← Previous", -1), stepButton("Next →", 1), close), ...contents);
  dialog.onclick = ({ target, clientX: x, clientY: y }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  };
  dialog.onkeydown = ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") step?.(key === "ArrowLeft" ? -1 : 1);
  };
  if (!dialog.open) dialog.showModal();
  close.focus();
}

/** Show one of the cards large. A click on a neighbor puts that in its place, and another click the item again. */
function openCard(cards, position, baseOf) {
  const card = cards[position];
  const stage = element("div.stage", {}, drawPreview(card.preview, card.id));
  let shown = null;
  const swap = (id) => {
    shown = shown === id ? null : id;
    const caption = shown && element("p.muted", {}, `Base item ${id}. Click it again to go back.`);
    stage.replaceChildren(shown ? drawPreview(baseOf(id, true), id) : drawPreview(card.preview, card.id), caption ?? "");
  };
  const step = (by) => openCard(cards, (position + by + cards.length) % cards.length, baseOf);
  openLargeView([stage, ...drawSummary(card), ...drawNeighbors(card, baseOf, swap)], cards.length > 1 ? step : null);
}

/** Draw one of the cards for a gallery: the item beside its three nearest base items, and the reason. */
function drawCard(cards, position, baseOf) {
  const card = cards[position];
  const nearest = card.neighbors.slice(0, 3).map(({ id }) => drawPreview(baseOf(id), id));
  const pictures = element("div.pictures", {}, element("div", {}, drawPreview(card.preview, card.id)), element("div", {}, ...nearest));
  const open = () => openCard(cards, position, baseOf);
  return element("article.card", {}, element("button.plain", { onclick: open }, pictures, drawHeading(card)), element("p.why", {}, card.why));
}
