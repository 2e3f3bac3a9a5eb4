// The map: the photos and their pairs.
const canvas = byId("map");
const MOST_LINES = 6000; // in view; with more, only the pairs that hold each group together are drawn
const LABELLED_GROUPS = 40;
const view = { scale: 1, x: 0, y: 0, waiting: false, ringed: [] };
const placeOf = (photo) => data.places[photo];
const project = ([x, y]) => [x * view.scale + view.x, y * view.scale + view.y];
const onScreen = (photo) => placeOf(photo) && project(placeOf(photo));
const middle = () => [canvas.clientWidth / 2, canvas.clientHeight / 2];
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function fit(shown = photos) {
  const places = shown.map(placeOf).filter(Boolean);
  if (!places.length) return;
  const [low, high] = [Math.min, Math.max].map((pick) => [0, 1].map((axis) => places.reduce((best, p) => pick(best, p[axis]), places[0][axis])));
  view.scale = Math.min((canvas.clientWidth - 60) / (high[0] - low[0] || 1), (canvas.clientHeight - 100) / (high[1] - low[1] || 1));
  [view.x, view.y] = middle().map((centre, axis) => centre - (view.scale * (low[axis] + high[axis])) / 2);
  redraw();
}

function move(across, down, factor = 1, [x, y] = middle()) {
  view.scale *= factor;
  view.x = x + (view.x - x) * factor + across;
  view.y = y + (view.y - y) * factor + down;
  redraw();
}

function redraw() {
  if (!view.waiting) requestAnimationFrame(draw);
  view.waiting = true;
}

function draw() {
  view.waiting = false;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [ink, bad, card, tone] = ["--ink", "--bad", "--card", "--tone"].map(themed);
  const spots = photos.map(onScreen);
  const inside = spots.map((spot) => spot && spot[0] >= 0 && spot[1] >= 0 && spot[0] <= width && spot[1] <= height);
  const line = (from, to, strokeStyle, lineWidth = 1) => {
    if (!from || !to) return;
    Object.assign(pen, { strokeStyle, lineWidth }).beginPath();
    pen.moveTo(...from);
    pen.lineTo(...to);
    pen.stroke();
  };
  const link = (pair, ...style) => line(spots[data.a[pair]], spots[data.b[pair]], ...style);
  const dot = (spot, radius, fillStyle, strokeStyle) => {
    Object.assign(pen, { fillStyle, strokeStyle, lineWidth: 2 }).beginPath();
    pen.arc(...spot, radius, 0, 2 * Math.PI);
    pen.fill();
    if (strokeStyle) pen.stroke();
  };

  const visible = (pair) => data.holds[pair] && (inside[data.a[pair]] || inside[data.b[pair]]);
  const all = [...data.a.keys()].filter(visible);
  pen.globalAlpha = 0.28;
  for (const pair of all.length > MOST_LINES ? data.tree.filter(visible) : all) link(pair, colour(data.groups[data.a[pair]], tone));
  pen.globalAlpha = 1;
  for (const pair of weakJoins) link(pair, bad, 3);
  const radius = Math.max(1.5, Math.min(4.5, 110 / Math.sqrt(inside.filter(Boolean).length)));
  for (const photo of photos.filter((photo) => inside[photo])) {
    if (data.groups[photo] < 0) dot(spots[photo], radius, card, bad);
    else dot(spots[photo], radius, colour(data.groups[photo], tone));
  }
  for (const photo of view.ringed) dot(spots[photo], radius + 4, "transparent", ink);
  Object.assign(pen, { font: "600 12px system-ui", textAlign: "center", textBaseline: "middle" });
  for (const [group, own] of (members.length > 1 ? members.slice(0, LABELLED_GROUPS) : []).entries()) {
    const [x, y] = own.map(onScreen).reduce((top, spot) => (spot[1] < top[1] ? spot : top));
    dot([x, y - 17], 10, card, colour(group, tone));
    Object.assign(pen, { fillStyle: ink }).fillText(groupName(group), x, y - 16);
  }
  if (spots[chosen.photo]) {
    for (const pair of partnersOf(chosen.photo)) link(pair, ink, 1.5);
    dot(spots[chosen.photo], 7, card, ink);
  }
  showRuler();
}

/** Each site on the map has a scale of its own, or none. This is for that of the photo nearest the middle. */
function showRuler() {
  const [x, y] = middle().map((centre, axis) => (centre - [view.x, view.y][axis]) / view.scale);
  const gap = (photo) => Math.hypot(placeOf(photo)[0] - x, placeOf(photo)[1] - y);
  const nearest = photos.reduce((best, next) => (gap(next) < gap(best) ? next : best));
  const [across, down] = placeOf(nearest);
  const site = data.sites.find(({ box }) => Math.max(box[0] - across, across - box[2], box[1] - down, down - box[3]) < 0.01);
  byId("ruler").hidden = !site;
  if (byId("ruler").hidden) return;
  const perPixel = site.metres / view.scale;
  const length = roundLength(120 * perPixel);
  byId("scale").textContent = metres(length);
  byId("scale").style.width = `${length / perPixel}px`;
  byId("scaled").textContent = members.length > 1 && data.groups[nearest] >= 0 ? `for group ${groupName(data.groups[nearest])}` : "";
}

function showLegend() {
  const entry = (mark, text) => make("span", {}, mark, text);
  byId("legend").append(
    entry(key(colour(0)), members.length > 1 ? "photo, in its group's colour" : "photo"),
    entry(key("var(--bad)", "ring"), `no ${LIKELY} partner`),
    entry(key(colour(0), "line"), `${LIKELY} pair`),
    entry(key("var(--bad)", "line"), "weak join"),
    data.located ? `${count(data.located, "photo")} on GPS positions, north up. ` : "Photos lie near their partners; this is no real map. ",
    "Drag, or use two fingers, to move. Pinch or Ctrl+scroll to zoom.",
  );
}

function startMap() {
  let [dragged, fingers] = [0, null];
  canvas.onpointerdown = (event) => {
    dragged = 0;
    if (event.pointerType !== "touch") canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (event.pointerType === "touch" || !canvas.hasPointerCapture(event.pointerId)) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    move(event.movementX, event.movementY);
  };
  const pinch = (event) => {
    if (event.touches.length !== 2) return (fingers = null);
    if (event.cancelable) event.preventDefault();
    const [[one, two], { left, top }] = [event.touches, canvas.getBoundingClientRect()];
    const [x, y] = [(one.clientX + two.clientX) / 2 - left, (one.clientY + two.clientY) / 2 - top];
    const span = Math.hypot(one.clientX - two.clientX, one.clientY - two.clientY) || 1;
    if (fingers) move(x - fingers.x, y - fingers.y, span / fingers.span, [fingers.x, fingers.y]);
    fingers = { x, y, span };
  };
  for (const name of ["touchstart", "touchmove", "touchend"]) canvas.addEventListener(name, pinch, { passive: false });
  canvas.onclick = (event) => {
    const gaps = photos.map(onScreen).map((spot) => (spot ? Math.hypot(spot[0] - event.offsetX, spot[1] - event.offsetY) : Infinity));
    const photo = gaps.reduce((best, gap, next) => (gap < gaps[best] ? next : best), 0);
    if (dragged < 5 && gaps[photo] < 25) choose({ photo });
  };
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    move(0, 0, Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100), [event.offsetX, event.offsetY]);
  };
  canvas.onkeydown = (event) => {
    const steps = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60], "+": [0, 0, 1.5], "-": [0, 0, 1 / 1.5] };
    if (!steps[event.key] || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    move(...steps[event.key]);
  };
  byId("zoom-in").onclick = () => move(0, 0, 1.5);
  byId("zoom-out").onclick = () => move(0, 0, 1 / 1.5);
  byId("fit").onclick = () => fit();
  let width = canvas.clientWidth; // a phone's toolbar changes the height on every scroll
  window.onresize = () => (width === canvas.clientWidth ? redraw() : ((width = canvas.clientWidth), fit()));
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
  showLegend();
  fit();
}
