// What is chosen: a photo or a group in the panel, and a pair in the dialog. The URL holds it.
let chosen = {};
let opener = null; // where the focus goes back to
const ROLES = {
  tree: "It holds its group together.",
  partner: "It is among a photo's best.",
  loop: "It returns to a place seen earlier.",
  bridge: "It is a guess at joining two groups.",
  duplicate: "It ties a copy to its original.",
  spot: "It ties together frames from one spot.",
  allowed: "You asked for it.",
  exhaustive: "The budget covers every pair.",
  visit: "It ties a photo to another visit, or is a best guess for one without a partner.",
  "look-alike": "It contradicts surer pairs.",
  project: "It was tried in the project.",
};

/** A pair is chosen for its role before it is tried, and may then fail in it. */
function roleOf(pair) {
  const role = data.wordings[data.roles[pair]];
  if (role === "tree" && !data.holds[pair]) return "It was chosen to hold its group together, but does not count as doing so.";
  return role === "bridge" && data.inliers[pair] >= 0 ? "It was tried, to join two groups." : ROLES[role];
}

function choose(wanted) {
  const fields = new URLSearchParams();
  if (wanted.photo !== undefined) fields.set("photo", data.names[wanted.photo]);
  if (wanted.group !== undefined) fields.set("group", wanted.group + 1);
  if (wanted.pair !== undefined) for (const side of "ab") fields.set(side, data.names[data[side][wanted.pair]]);
  history.pushState(null, "", `#${fields}`);
  show(wanted);
}

function chosenInUrl() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const named = (field) => photos.find((photo) => data.names[photo].toWellFormed() === fields.get(field));
  const [group, a, b] = [fields.get("group") - 1, named("a"), named("b")];
  return { photo: named("photo"), group: members[group] && group, pair: pairsOf[a]?.find((pair) => otherOf(pair, a) === b) };
}

function show(wanted) {
  const [panel, changed] = [byId("panel"), wanted.photo !== chosen.photo || wanted.group !== chosen.group];
  chosen = wanted;
  if (wanted.pair === undefined) byId("pair").close();
  if (changed) {
    if (!panel.contains(document.activeElement) && document.activeElement !== document.body) opener = document.activeElement;
    panel.hidden = wanted.photo === undefined && wanted.group === undefined;
    byId("hint").hidden = !panel.hidden;
    if (wanted.photo !== undefined) showPhoto(wanted.photo), bringIntoScene(wanted.photo);
    else if (wanted.group !== undefined) showGroup(wanted.group);
    panel.scrollTop = 0;
    (panel.hidden ? opener : byId("title"))?.focus({ preventScroll: true });
    redraw();
    redrawScene();
  }
  if (wanted.pair !== undefined) showPair(wanted.pair);
}

function showPhoto(photo) {
  const strength = (pair) => (data.project ? data.inliers[pair] : data.scores[pair]);
  const [group, partners] = [data.groups[photo], partnersOf(photo).sort((x, y) => strength(y) - strength(x))];
  const others = pairsOf[photo].filter((pair) => !partners.includes(pair));
  const home = make("button", { onclick: () => choose({ group }) }, key(colour(group)), `Group ${groupName(group)}`);
  const leftOut = data.leftOut.find((entry) => entry.name === data.names[photo]);
  const camera = data.models?.[modelOf(photo)]?.cameras.find((found) => found.photo === photo);
  byId("title").textContent = data.names[photo];
  byId("details").replaceChildren(
    make("img", { src: source(photo, true), alt: "" }),
    make("p", {}, ...(group < 0 ? [absent.has(photo) ? "Not in the project." : `No ${LIKELY} partner.`] : [home])),
    ...(leftOut ? [note(`Left out of the model: ${leftOut.reason}. ${remedyFor(leftOut.name)}`)] : []),
    ...(camera ? [note(`Held by ${count(camera.held, "point")}, whose rays span ${camera.angle}°.`)] : []),
    ...(data.blank.includes(photo) ? [note("This frame is blank.")] : []),
    ...(data.positions[photo] ? [note(whereabouts(photo))] : []),
    ...titled(data.project ? "Verified partners" : "Likely partners", partners, pairCard, "gallery partners"),
    ...titled("Other pairs, which don't hold it", others, pairCard, "gallery"),
  );
}

function showGroup(group) {
  byId("title").replaceChildren(key(colour(group)), `Group ${groupName(group)}`);
  byId("details").replaceChildren(...titled("Photos", members[group], photoCard, "gallery photos"));
  fit(members[group]);
}

function showPair(pair) {
  const [ends, points, apart] = [[data.a[pair], data.b[pair]], matchedPoints(pair), distance(pair)];
  const sides = ends.map((photo, side) => {
    const frame = picture(photo, true);
    for (const point of points) {
      // Coloured by where it lies in the first photo, so that the eye finds its twin.
      const style = `left: ${100 * point[2 * side]}%; top: ${100 * point[2 * side + 1]}%; background: hsl(${330 * point[0]} 100% ${35 + 45 * point[1]}%)`;
      frame.append(make("span", { className: "point", style }));
    }
    return make("div", {}, frame, photoLink(photo));
  });
  const facts = [
    ...(data.project || suspects.has(pair) || isCopy(pair) ? [["Status", standing(pair)]] : []),
    ...(data.inliers[pair] >= 0 ? [] : [["Chance of verifying", data.chances[pair] === null ? "unknown" : percent(data.chances[pair])]]),
    ["Matched points", points.length ? `${points.length} shown, alike in colour` : data.chances[pair] >= 0.5 && !(data.inliers[pair] >= 0) ? "none on the thumbnails; its chance comes from the pairs around it" : "none on the thumbnails"],
    ["GPS distance", apart === null ? "unknown" : metres(apart)],
    ["Why it is here", roleOf(pair)],
  ];
  byId("pair-title").textContent = ends.map((photo) => data.names[photo]).join(" ↔ ");
  byId("sides").replaceChildren(...sides);
  byId("facts").replaceChildren(...facts.map(figure));
  Object.assign(byId("mark"), { checked: marked.has(pair), onchange: (event) => mark(pair, event.target.checked) });
  if (!byId("pair").open) byId("pair").showModal();
}

function showHits() {
  const [query, hits] = [byId("search").value.trim(), byId("hits")];
  const { found, skipped } = find(query);
  const reveal = (photo) => {
    choose({ photo });
    fit([photo, ...partnersOf(photo).map((pair) => otherOf(pair, photo))]);
    (modelOf(photo) < 0 ? canvas : stage).scrollIntoView({ block: "nearest" });
  };
  const draw = (hit) => (hit.name ? make("div", {}, `${hit.name}: skipped, ${hit.reason}`) : make("button", { onclick: () => reveal(hit) }, data.names[hit]));
  const listed = titled("Found", [...found, ...skipped], draw);
  hits.replaceChildren(...(listed.length || !query ? listed : [note("No file has that in its name.")]));
}

function startSelection() {
  const closePair = () => choose({ ...chosen, pair: undefined });
  byId("search").oninput = showHits;
  // Listeners, since an `onkeydown` that returns false would swallow the key.
  byId("search").addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    byId("hits").querySelector("button")?.click();
  });
  byId("close").onclick = () => choose({});
  document.addEventListener("keydown", (event) => {
    const panel = byId("panel");
    if (panel.hidden || byId("pair").open) return;
    if (event.key === "Escape") choose({});
    // On a narrow screen the panel covers the page, where the focus would be hidden.
    if (event.key !== "Tab" || getComputedStyle(panel).position !== "fixed") return;
    const stops = [...panel.querySelectorAll("button")].filter((button) => button.tabIndex >= 0);
    const at = stops.indexOf(document.activeElement);
    event.preventDefault();
    stops.at(event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % stops.length).focus();
  });
  byId("pair-close").onclick = closePair;
  byId("pair").onclose = () => chosen.pair !== undefined && !byId("pair").open && closePair();
  window.onhashchange = () => show(chosenInUrl());
  show(chosenInUrl());
}
