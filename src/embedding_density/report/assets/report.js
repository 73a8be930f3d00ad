// The reports: galleries with search and filters, and plots that enlarge.

// Until the reader asks for more, so that what follows a gallery can be reached.
const FIRST_CARDS = 48;

function setUpGallery(gallery) {
  const { cards, base } = JSON.parse(gallery.querySelector("script").textContent);
  const [search, tag, kind] = ["search", "tag", "class"].map((name) => gallery.querySelector(`[name=${name}]`));
  const more = gallery.querySelector(".more");
  const classesOf = (card) => [...new Set([card.prediction, card.label])].filter(Boolean);

  function addOptions(select, valuesOf) {
    const groups = Map.groupBy(cards.flatMap(valuesOf), (value) => value);
    const values = [...groups.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
    select.append(...values.map((value) => new Option(`${value} (${number(groups.get(value).length)})`, value)));
  }

  function matches(card) {
    const words = [card.id, card.preview.text, ...classesOf(card)].join("\n").toLowerCase();
    return (
      words.includes(search.value.trim().toLowerCase()) &&
      (!tag.value || card.tags.includes(tag.value)) &&
      (!kind.value || classesOf(card).includes(kind.value))
    );
  }

  function draw(limit) {
    const found = search ? cards.filter(matches) : cards;
    const drawn = found.slice(0, limit).map((_, position) => drawCard(found, position, (id) => base[id]));
    gallery.querySelector(".cards").replaceChildren(...drawn);
    Object.assign(more, { hidden: found.length <= limit, textContent: `Show all ${number(found.length)}` });
    if (search) gallery.querySelector("output").value = `${number(found.length)} of this page's ${number(cards.length)}`;
  }

  if (search) {
    addOptions(tag, (card) => card.tags);
    addOptions(kind, classesOf);
    gallery.oninput = () => draw(FIRST_CARDS);
  }
  more.onclick = () => draw(Infinity);
  draw(FIRST_CARDS);
}

document.querySelectorAll(".gallery").forEach(setUpGallery);
for (const button of document.querySelectorAll(".plots button")) {
  button.onclick = () => openLargeView([button.firstChild.cloneNode()]);
}
