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
// A model that no project keeps is not made again by this page's command.
const APPLIED = data.models && !data.verdict && !data.projectVerdict ? "Applied to the pairs. Map again for the model to follow." : "Applied: this run left it out.";
let changes = new Set();
const questionBoxes = new Map(); // each checkbox that stands for many lines, and those lines
const SAVED = `${STORE} saved`;
let saved = null; // the text of the deny.txt that was saved last
const denyText = () => [...denied].sort().join("");

/** Applies one change to what is kept now, which another tab may have added to. */
function keep(change = () => {}) {
  try {
    changes = new Set(JSON.parse(localStorage.getItem(STORE)) ?? []);
    change(changes);
    localStorage.setItem(STORE, JSON.stringify([...changes]));
    saved = localStorage.getItem(SAVED);
  } catch {
    change(changes); // a browser may keep nothing for a local file
  }
  denied.clear();
  for (const line of [...applied, ...changes]) {
    // --deny would refuse a photo that has gone since.
    if (!line.startsWith(UNDONE) && !changes.has(UNDONE + line) && !photosIn(line).includes(undefined)) denied.add(line);
  }
}

function markLines(lines, wrong) {
  keep((kept) => lines.forEach((line) => (wrong ? kept.add(line).delete(UNDONE + line) : kept.add(UNDONE + line).delete(line))));
  showMarked();
}

const hasNewMarks = () => denied.size !== applied.size || [...denied].some((line) => !applied.has(line));
const mark = (pair, wrong) => markLines([denyLine(pair)], wrong);

function markCard(line) {
  const [ends, wrong] = [photosIn(line), denied.has(line)];
  const state = !wrong ? "Still denied: save, and run again, to undo it." : applied.has(line) ? APPLIED : "Not applied yet.";
  return make(
    "div",
    { className: `card marked ${applied.has(line) && wrong ? "applied" : ""}` },
    make("span", { className: "row" }, ...ends.map((photo) => picture(photo))),
    ends.map((photo) => data.names[photo]).join(" ↔ "),
    make("small", {}, state),
    make("button", { onclick: () => markLines([line], !wrong) }, wrong ? "Undo" : "Keep it denied"),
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
  byId("outdated").hidden = saved === null || saved === denyText();
  byId("saving").hidden = !denied.size && !applied.size && byId("outdated").hidden;
  byId("undo-all").hidden = denied.size < 2;
  showNextSteps();
  for (const [box, own] of questionBoxes) box.checked = own.every((line) => denied.has(line));
}

function goToSave() {
  choose({});
  byId("save").scrollIntoView({ block: "center" });
  byId("save").focus();
}

function startMarks() {
  const refresh = () => (keep(), showMarked());
  byId("command").textContent = data.commands.withMarks;
  byId("save").onclick = () => {
    keep();
    saved = denyText();
    try {
      localStorage.setItem(SAVED, saved);
    } catch {} // then it is known only until the page is closed
    showMarked();
    const href = URL.createObjectURL(new Blob([saved], { type: "text/plain" }));
    make("a", { href, download: "deny.txt" }).click();
  };
  byId("to-save").onclick = goToSave;
  byId("undo-all").onclick = () => markLines([...denied], false);
  window.onstorage = window.onfocus = refresh;
  refresh();
}
