// The server's page: the gate's health, and a place to try it.

const REFRESH_MS = 5000, RETRY_MS = 1000, MAX_RETRIES = 20;
const MAX_TRIED = 500, FILES_PER_PART = 8;
const REASONS = ["unreadable", "unfamiliar", "uncertain", "accepted"];
const OUTPUT_EXAMPLES = {
  logits: '{"logits": [[2.1, -0.3, 0.4]]}',
  probabilities: '{"probabilities": [[0.8, 0.1, 0.1]]}',
  confidence: '{"predictions": ["cat"], "confidence": [0.9]}',
  predictions: '{"predictions": ["cat"]}',
};
let inputs, refreshTimer, latestTry = 0;

const paragraphs = (sentences, kind = "p") => sentences.map((sentence) => element(kind, {}, sentence));
const sum = (values) => values.reduce((total, value) => total + value, 0);

function drawTraffic(minutes) {
  const totals = minutes.map((counts) => sum(Object.values(counts))), peak = Math.max(...totals);
  const bars = minutes.map((counts, at) => {
    const parts = REASONS.map((reason) => element(`div.${reason}`, { style: `height: ${(100 * (counts[reason] ?? 0)) / (peak || 1)}%` }));
    return element("div", { title: plural(totals[at], "item") }, ...parts);
  });
  byId("traffic").replaceChildren(...bars);
  byId("traffic").ariaLabel = byId("peak").textContent = peak ? `up to ${plural(peak, "item")} a minute` : "no traffic";
  const counted = (reason) => [badge(reason), ` ${number(sum(minutes.map((counts) => counts[reason] ?? 0)))} \u2003`];
  byId("legend").replaceChildren(...REASONS.toReversed().flatMap(counted));
}

function drawTable([header, ...rows]) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((text, at) => {
    const cell = element(tag, {}, text);
    cell.dataset.column = header[at];
    return cell;
  }));
  return element("table.prose.stacks", {}, element("thead", {}, line("th", header)), element("tbody", {}, ...rows.map((row) => line("td", row))));
}

function drawHealth(headline, problems, isAlarm) {
  Object.assign(byId("health"), { textContent: headline, className: isAlarm ? "alarm" : "" });
  const shown = [...byId("problems").children].map((each) => each.textContent);
  if (String(shown) !== String(problems)) byId("problems").replaceChildren(...paragraphs(problems, "p.warning"));
}

function drawStatus(status) {
  drawHealth(status.headline, status.problems, status.is_alarm);
  byId("about").replaceChildren(...definitions(status.about));
  byId("stats").replaceChildren(...status.figures.map(([name, value, note]) => element("div", {}, name, element("b", {}, value), note)));
  drawTraffic(status.traffic);
  byId("rule").replaceChildren(...paragraphs(status.rule));
  byId("drift").replaceChildren(...paragraphs(status.drift));
  byId("watched").hidden = status.findings.length < 2;
  byId("findings-note").textContent = status.findings_note;
  byId("findings").replaceChildren(drawTable(status.findings));
  inputs = status.inputs;
  const shown = {
    main: true, "only-embeddings": !inputs.modality, try: inputs.modality, "outputs-field": inputs.outputs,
    "text-form": inputs.modality === "text", drop: inputs.modality === "image",
  };
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  byId("outputs").placeholder = OUTPUT_EXAMPLES[inputs.outputs] ?? "";
}

async function refresh() {
  let delay = REFRESH_MS;
  try {
    drawStatus(await call("status"));
  } catch (error) {
    delay = RETRY_MS;
    const stale = byId("main").hidden ? [] : ["The figures below are from before that."];
    if (error.status === 503) drawHealth("The gate is loading…", [], false);
    else drawHealth("No connection", [[error.message, ...stale].join(" ")], true);
  }
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, delay);
}

byId("reset").onclick = async () => {
  if (!confirm("Clear the drift alarm and all the evidence so far? Do that once its cause is understood.")) return;
  byId("reset-outcome").textContent = await call("drift/reset", {}).then(() => "The monitor was reset.", (error) => error.message);
  refresh();
};

function say(message, className = "muted") {
  Object.assign(byId("progress"), { textContent: message, className });
}

/** Read the classifier's outputs as they were typed, for this many items. */
function readOutputs(count) {
  if (!inputs.outputs) return {};
  let outputs;
  try {
    outputs = JSON.parse(byId("outputs").value);
  } catch {}
  const columns = outputs && !Array.isArray(outputs) ? Object.values(outputs) : [];
  if (!columns.length || !columns.every((column) => Array.isArray(column) && column.length === count)) {
    throw new Error(`First give the classifier's output for ${plural(count, "item")}, like ${byId("outputs").placeholder}`);
  }
  return outputs;
}

/** Cut files into runs that each fit into a request. One that is too large stands alone. */
function inParts(files) {
  const parts = [];
  for (const file of files) {
    const last = parts.at(-1) ?? [], size = sum([...last, file].map((each) => each.size));
    const fits = last.length && last.length < Math.min(FILES_PER_PART, inputs.max_items) && size < 0.9 * inputs.max_bytes;
    if (fits) last.push(file);
    else parts.push([file]);
  }
  return parts;
}

/** Have one part decided, and wait while the server is busy. */
async function send(part, outputs, retries = MAX_RETRIES) {
  const isText = typeof part[0] === "string", form = new FormData();
  if (part[0].size >= inputs.max_bytes - 1000) {
    const why = `It was not sent: the server takes files of up to ${inputs.max_bytes / 1e6} MB.`;
    return { cards: [{ id: part[0].name, reason: "unreadable", why, facts: {}, neighbors: [] }], base: {} };
  }
  if (!isText) part.forEach((file) => form.append("files", file));
  Object.entries(outputs).forEach(([name, values]) => form.append(name, JSON.stringify(values)));
  try {
    // A form would change a text's line breaks.
    return await call("try", isText ? { ...outputs, texts: part } : form);
  } catch (error) {
    if (error.status !== 503 || !retries) throw error;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    return send(part, outputs, retries - 1);
  }
}

async function decide(pendingItems) {
  const turn = ++latestTry, cards = [], base = new Map();
  byId("cards").replaceChildren();
  try {
    const items = await pendingItems;
    if (!items.length) throw new Error("There are no images in that.");
    if (items.length > MAX_TRIED) throw new Error(`This page takes up to ${MAX_TRIED} images at a time. For more, use the predict command.`);
    const outputs = Object.entries(readOutputs(items.length));
    for (const part of typeof items[0] === "string" ? [items] : inParts(items)) {
      say(`Deciding… ${cards.length} of ${items.length} done.`);
      const start = cards.length;
      const answer = await send(part, Object.fromEntries(outputs.map(([name, rows]) => [name, rows.slice(start, start + part.length)])));
      if (turn !== latestTry) return;
      Object.entries(answer.base).forEach(([id, preview]) => base.set(id, preview));
      cards.push(...answer.cards);
      byId("cards").append(...answer.cards.map((_, at) => drawCard(cards, start + at, (id) => base.get(id))));
    }
    const accepted = cards.filter((card) => card.reason === "accepted").length;
    say(`${number(accepted)} of ${plural(cards.length, "item")} accepted. Each is shown with its nearest base items; click it for more.`);
  } catch (error) {
    if (turn === latestTry) say(error.message, "warning");
  }
}

/** List a dropped file, or the images anywhere in a dropped folder. */
async function filesIn(entry, isInFolder = false) {
  const isImage = inputs.suffixes.some((suffix) => entry.name.toLowerCase().endsWith(suffix));
  if (isInFolder && (entry.name.startsWith(".") || (entry.isFile && !isImage))) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [new File([file], entry.fullPath.slice(1))];
  }
  const reader = entry.createReader(), files = [];
  // A reader gives its folder a hundred entries at a time.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) if (files.length <= MAX_TRIED) files.push(...(await filesIn(child, true)));
  }
  return files.sort((one, other) => one.name.localeCompare(other.name));
}

async function droppedFiles(transfer) {
  // The items can be read only until the event returns.
  const found = [...transfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [item.getAsFile()];
  });
  return (await Promise.all(found)).flat();
}

byId("text-form").onsubmit = (event) => {
  event.preventDefault();
  decide([byId("text").value]);
};
byId("files").onchange = ({ target }) => {
  if (target.files.length) decide([...target.files]);
  target.value = "";
};
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    if (byId("drop").hidden) return;
    event.preventDefault();
    byId("drop").classList.toggle("over", kind === "dragover");
    if (kind !== "drop") return;
    byId("drop").scrollIntoView();
    decide(droppedFiles(event.dataTransfer));
  });
}
refresh();
