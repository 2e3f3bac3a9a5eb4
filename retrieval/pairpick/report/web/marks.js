// The pairs marked as wrong, kept across reloads and tabs, and saved as a file for --deny.
const STORE = `pairpick marks ${data.folder}`;
const quoted = (photo) => `"${data.names[photo].replaceAll('"', '""')}"`;
const lineOf = (photos) => `${photos.map(quoted).join("\t")}\n`;
const denyLine = (pair) => lineOf([data.a[pair], data.b[pair]]);
const photosIn = (line) => [...line.matchAll(/"((?:[^"]|"")*)"/g)].map(([, name]) => photoNamed.get(name.replaceAll('""', '"')));

const marked = new Set(); // of this report's pairs
/** The lines of the next deny.txt. It replaces the last, so it starts with the pairs that this run was denied. */
const denied = new Set(data.denied.map(lineOf));
let known = new Set(); // what the browser kept when last asked

/** Applies one change to what is kept now, which another tab may have added to. */
function keep(change = () => {}) {
  try {
    const lines = new Set(JSON.parse(localStorage.getItem(STORE)) ?? []);
    change(lines);
    localStorage.setItem(STORE, JSON.stringify([...lines]));
    for (const line of known) if (!lines.has(line)) denied.delete(line);
    // --deny would refuse a photo that has gone since.
    for (const line of (known = lines)) if (!photosIn(line).includes(undefined)) denied.add(line);
  } catch {} // a browser may keep nothing for a local file
}

function markLine(line, wrong) {
  const change = (lines) => lines[wrong ? "add" : "delete"](line);
  keep(change);
  change(denied);
  showMarked();
}

const mark = (pair, wrong) => markLine(denyLine(pair), wrong);

function markCard(line) {
  const ends = photosIn(line);
  return make(
    "div",
    { className: "card marked" },
    make("span", { className: "row" }, ...ends.map((photo) => picture(photo))),
    ends.map((photo) => data.names[photo]).join(" ↔ "),
    make("button", { onclick: () => markLine(line, false) }, "Undo"),
  );
}

function showMarked() {
  marked.clear();
  for (const [a, b] of [...denied].map(photosIn)) for (const pair of pairsOf[a]) if (otherOf(pair, a) === b) marked.add(pair);
  for (const card of document.querySelectorAll("[data-pair]")) card.classList.toggle("marked", marked.has(+card.dataset.pair));
  byId("marked-title").textContent = `Marked as wrong (${number(denied.size)})`;
  fill(byId("marked"), [...denied], markCard);
  byId("saving").hidden = !denied.size;
}

function startMarks() {
  const refresh = () => (keep(), showMarked());
  byId("command").textContent = data.command;
  byId("save").onclick = () => {
    refresh();
    const href = URL.createObjectURL(new Blob([...denied], { type: "text/plain" }));
    make("a", { href, download: "deny.txt" }).click();
  };
  window.onstorage = window.onfocus = refresh;
  refresh();
}
