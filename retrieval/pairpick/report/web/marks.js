// The pairs marked as wrong, kept across reloads, and saved as a file for --deny.
const marked = new Set();
const STORE = `pairpick marks ${data.folder}`;
const quoted = (photo) => `"${data.names[photo].replaceAll('"', '""')}"`;
const lineOf = (photos) => `${photos.map(quoted).join("\t")}\n`;
const denyLine = (pair) => lineOf([data.a[pair], data.b[pair]]);

function stored(lines) {
  try {
    if (lines) localStorage.setItem(STORE, JSON.stringify([...lines]));
    return new Set(JSON.parse(localStorage.getItem(STORE)) ?? []);
  } catch {
    return new Set(lines); // a browser may keep nothing for a local file
  }
}

/** Marks from an earlier report stay, and so do the pairs that this run was denied: a new deny.txt replaces the last. */
const denied = new Set([...stored(), ...data.denied.map(lineOf)]);

function mark(pair, wrong) {
  const change = wrong ? "add" : "delete";
  marked[change](pair);
  denied[change](denyLine(pair));
  stored(denied);
  for (const card of document.querySelectorAll(`[data-pair="${pair}"]`)) card.classList.toggle("marked", wrong);
  showMarked();
}

function showMarked() {
  byId("marked-title").textContent = `Marked as wrong (${number(denied.size)})`;
  fill(byId("marked"), [...marked], pairCard);
  byId("saving").hidden = !denied.size;
}

function startMarks() {
  if (denied.size) for (const pair of data.a.keys()) if (denied.has(denyLine(pair))) marked.add(pair);
  byId("command").textContent = data.command;
  byId("save").onclick = () => {
    const href = URL.createObjectURL(new Blob([...denied], { type: "text/plain" }));
    make("a", { href, download: "deny.txt" }).click();
  };
  showMarked();
}
