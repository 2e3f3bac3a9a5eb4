// The pairs marked as wrong, kept across reloads and tabs, and saved as a file for --deny.
const STORE = `pairpick marks ${data.store}`;
const quoted = (photo) => `"${data.names[photo].replaceAll('"', '""')}"`;
const lineOf = (photos) => `${photos.map(quoted).join("\t")}\n`;
const denyLine = (pair) => lineOf([data.a[pair], data.b[pair]]);
const photosIn = (line) => [...line.matchAll(/"((?:[^"]|"")*)"/g)].map(([, name]) => photoNamed.get(name.replaceAll('""', '"')));

const marked = new Set(); // of this report's pairs
const applied = new Set(data.denied.map(lineOf)); // the pairs that this run was denied
const denied = new Set(); // the lines of the next deny.txt, which replaces the last
const UNDONE = "-"; // before a line that was taken back
let changes = new Set();

/** Applies one change to what is kept now, which another tab may have added to. */
function keep(change = () => {}) {
  try {
    changes = new Set(JSON.parse(localStorage.getItem(STORE)) ?? []);
    change(changes);
    localStorage.setItem(STORE, JSON.stringify([...changes]));
  } catch {
    change(changes); // a browser may keep nothing for a local file
  }
  denied.clear();
  for (const line of [...applied, ...changes]) {
    // --deny would refuse a photo that has gone since.
    if (!line.startsWith(UNDONE) && !changes.has(UNDONE + line) && !photosIn(line).includes(undefined)) denied.add(line);
  }
}

function markLine(line, wrong) {
  const [now, before] = wrong ? [line, UNDONE + line] : [UNDONE + line, line];
  keep((lines) => lines.add(now).delete(before));
  showMarked();
}

const mark = (pair, wrong) => markLine(denyLine(pair), wrong);

function markCard(line) {
  const [ends, wrong] = [photosIn(line), denied.has(line)];
  const state = !wrong ? "Still denied: save, and run again, to undo it." : applied.has(line) ? "Applied: this run left it out." : "Not applied yet.";
  return make(
    "div",
    { className: `card marked ${applied.has(line) && wrong ? "applied" : ""}` },
    make("span", { className: "row" }, ...ends.map((photo) => picture(photo))),
    ends.map((photo) => data.names[photo]).join(" ↔ "),
    make("small", {}, state),
    make("button", { onclick: () => markLine(line, !wrong) }, wrong ? "Undo" : "Keep it denied"),
  );
}

function showMarked() {
  marked.clear();
  for (const [a, b] of [...denied].map(photosIn)) for (const pair of pairsOf[a]) if (otherOf(pair, a) === b) marked.add(pair);
  for (const card of document.querySelectorAll("[data-pair]")) card.classList.toggle("marked", marked.has(+card.dataset.pair));
  const lines = [...new Set([...applied, ...denied])];
  byId("marked-title").textContent = `Marked as wrong (${number(lines.length)})`;
  fill(byId("marked"), lines, markCard);
  byId("unsaved").hidden = lines.every((line) => applied.has(line) && denied.has(line));
  byId("saving").hidden = !denied.size && !applied.size;
}

function startMarks() {
  const refresh = () => (keep(), showMarked());
  byId("command").textContent = data.commands.withMarks;
  byId("save").onclick = () => {
    refresh();
    const href = URL.createObjectURL(new Blob([...denied], { type: "text/plain" }));
    make("a", { href, download: "deny.txt" }).click();
  };
  byId("to-save").onclick = () => {
    choose({});
    byId("save").scrollIntoView({ block: "center" });
    byId("save").focus();
  };
  window.onstorage = window.onfocus = refresh;
  refresh();
}
