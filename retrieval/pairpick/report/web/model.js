// The model in 3D. Points go straight into pixels, with a depth buffer, so it needs no WebGL.
const stage = byId("scene");
const GRADES = [["#ff5a4f", "held weakly"], ["#ffc53d", "by few points"], ["#4fd68c", "held well"]];
const VIEWS = { top: [0, Math.PI / 2], front: [0, 0], side: [Math.PI / 2, 0], fit: [0.5, 0.5] };
const EYE = 4; // from what it looks at, in the model's radii
const BACKGROUND = 0xff1d1714; // alpha, blue, green, red
const eye = { fit: 1, turn: 0, tilt: 0, zoom: 1, target: [0, 0, 0], waiting: false };
const unpack = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
let shown = null; // one of `data.models`
let cloud = null;
const along = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const plus = (a, b, times = 1) => a.map((value, axis) => value + times * b[axis]);
const pixelsPerRadius = () => 0.52 * eye.fit * eye.zoom * Math.min(stage.clientWidth, 1.3 * stage.clientHeight);

/** The screen's right, down and ahead, in the model's frame, where z is up. */
function eyeAxes() {
  const [c, s, level, down] = [Math.cos(eye.turn), Math.sin(eye.turn), Math.cos(eye.tilt), Math.sin(eye.tilt)];
  return [[c, s, 0], [s * down, -c * down, -level], [-s * level, c * level, -down]];
}

/** x and y on the canvas, or null behind the eye. */
function inScene(place) {
  const [x, y, z] = eyeAxes().map((axis) => along(axis, plus(place, eye.target, -1)));
  const scale = (pixelsPerRadius() * EYE) / (EYE + z);
  return EYE + z > 0.05 ? [stage.clientWidth / 2 + scale * x, stage.clientHeight / 2 + scale * y] : null;
}

function redrawScene() {
  if (shown && !eye.waiting) requestAnimationFrame(drawScene);
  eye.waiting = true;
}

function drawPoints(pen, ratio) {
  const { width, height } = stage;
  const image = pen.createImageData(width, height);
  const [pixels, depths] = [new Uint32Array(image.data.buffer).fill(BACKGROUND), new Float32Array(width * height).fill(Infinity)];
  const [[[rx, ry], [dx, dy, dz], [ax, ay, az]], [tx, ty, tz]] = [eyeAxes(), eye.target];
  const { places, colours } = cloud;
  const [scale, side] = [ratio * pixelsPerRadius() * EYE, Math.round(ratio * (places.length > 150000 && eye.zoom < 2 ? 1 : 2))];
  for (let at = 0; at < places.length; at += 3) {
    const x = places[at] / 8000 - tx, y = places[at + 1] / 8000 - ty, z = places[at + 2] / 8000 - tz;
    const depth = EYE + ax * x + ay * y + az * z;
    const left = Math.floor(width / 2 + (scale * (rx * x + ry * y)) / depth);
    const top = Math.floor(height / 2 + (scale * (dx * x + dy * y + dz * z)) / depth);
    if (depth < 0.05 || left < 0 || top < 0 || left + side > width || top + side > height) continue;
    const shade = 0xff000000 | (colours[at + 2] << 16) | (colours[at + 1] << 8) | colours[at];
    for (let row = top; row < top + side; row++) {
      for (let cell = row * width + left; cell < row * width + left + side; cell++) {
        if (depth < depths[cell]) (depths[cell] = depth), (pixels[cell] = shade);
      }
    }
  }
  pen.putImageData(image, 0, 0);
}

function drawScene() {
  eye.waiting = false;
  const ratio = Math.min(2, devicePixelRatio);
  Object.assign(stage, { width: stage.clientWidth * ratio, height: stage.clientHeight * ratio });
  const pen = stage.getContext("2d");
  drawPoints(pen, ratio);
  pen.scale(ratio, ratio);
  const path = (spots, strokeStyle, lineWidth) => {
    if (spots.includes(null)) return;
    Object.assign(pen, { strokeStyle, lineWidth, lineJoin: "round" }).beginPath();
    for (const spot of spots) pen.lineTo(...spot);
    pen.stroke();
  };
  const length = Math.min(0.06, 0.35 / Math.sqrt(shown.cameras.length)) / Math.sqrt(eye.zoom);
  // The weakly held last, so that nothing hides them.
  for (const { photo, centre, axes, grade } of shown.cameras.toSorted((a, b) => b.grade - a.grade)) {
    const [right, down, ahead] = axes;
    const corner = ([x, y]) => inScene(plus(centre, plus(plus(ahead, right, x), down, y), length));
    const [tip, a, b, c, d] = [inScene(centre), ...[[-1, -1], [1, -1], [1, 1], [-1, 1]].map(corner)];
    const own = photo === chosen.photo;
    path([tip, a, b, tip, c, d, tip, b, c, d, a], own ? "#fff" : GRADES[grade][0], own ? 2.5 : 1);
  }
  Object.assign(pen, { font: "12px system-ui", textAlign: "center", textBaseline: "middle", fillStyle: "#e6e9ef" });
  const [[right, down], base] = [eyeAxes(), [44, stage.clientHeight - 44]];
  (shown.inMetres ? ["east", "north", "up"] : ["x", "y", "up"]).forEach((name, axis) => {
    const tip = (reach) => plus(base, [right[axis], down[axis]], reach);
    path([base, tip(20)], "#a3adbf", 1.5);
    if (Math.hypot(right[axis], down[axis]) > 0.2) pen.fillText(name, ...tip(32));
  });
  if (shown.inMetres) {
    const perPixel = shown.radius / pixelsPerRadius();
    const [span, end] = [roundLength(120 * perPixel), [stage.clientWidth - 16, stage.clientHeight - 14]];
    path([end, plus(end, [-span / perPixel, 0])], "#e6e9ef", 2);
    pen.fillText(metres(span), end[0] - span / perPixel / 2, end[1] - 10);
  }
}

function turnScene(across, down) {
  eye.turn -= across / 150;
  eye.tilt = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, eye.tilt + down / 150));
  redrawScene();
}

function panScene(across, down, factor = 1) {
  const [right, downwards] = eyeAxes();
  eye.target = plus(plus(eye.target, right, -across / pixelsPerRadius()), downwards, -down / pixelsPerRadius());
  eye.zoom = Math.max(0.2, Math.min(200, eye.zoom * factor));
  redrawScene();
}

function showView(name) {
  [eye.turn, eye.tilt] = VIEWS[name];
  Object.assign(eye, { fit: 1, zoom: 1, target: [0, 0, 0] });
  // A long model may reach beyond the canvas, and every camera must be there to be clicked.
  const reach = ([x, y]) => Math.max(Math.abs((2 * x) / stage.clientWidth - 1), Math.abs((2 * y) / stage.clientHeight - 1));
  eye.fit = 1 / shown.cameras.reduce((most, { centre }) => Math.max(most, 1.1 * reach(inScene(centre)) || 0), 1);
  redrawScene();
}

function showModel(number) {
  shown = data.models[number];
  cloud = { places: new Int16Array(unpack(shown.points).buffer), colours: unpack(shown.colours) };
  [...byId("models").children].forEach((card, own) => card.setAttribute("aria-pressed", own === number));
  const graded = (grade) => shown.cameras.filter((camera) => camera.grade === grade).map(({ photo }) => photo);
  const entries = GRADES.map(([shade, words], grade) => make("span", {}, key(shade), `${words} (${graded(grade).length})`));
  const help = "Drag or use the arrow keys to turn; with Shift, or two fingers, to move. Pinch, Ctrl+scroll or + and − to zoom. Click a camera for its photo.";
  byId("grades").replaceChildren(...entries.reverse(), help);
  const everyone = data.models.length > 1 ? shown.cameras.map(({ photo }) => photo) : [];
  byId("held").replaceChildren(
    ...titled("Cameras held weakly", graded(0), photoLink, "names", FIRST_CARDS),
    ...titled(`Photos of model ${number}`, everyone, photoCard, "gallery photos", FIRST_CARDS),
  );
  showFacts(number);
  showView("fit");
}

/** Shows the model that has the photo, with its camera in sight. */
function bringIntoScene(photo, number = modelOf(photo)) {
  if (number < 0) return;
  if (shown !== data.models[number]) showModel(number);
  const { centre } = shown.cameras.find((camera) => camera.photo === photo);
  const [x, y] = inScene(centre) ?? [-1, -1];
  if (x < 0 || y < 0 || x > stage.clientWidth || y > stage.clientHeight) eye.target = centre;
}

function modelCard({ cameras, verdict }, number) {
  const title = make("strong", {}, `Model ${number}: ${count(cameras.length, "photo")}${verdict ? `, ${verdict}` : ""}`);
  return make("button", { className: "card", onclick: () => showModel(number) }, title, make("small", {}, `sparse/${number}`));
}

function startModel() {
  if (!data.models?.length) return;
  if (data.models.length > 1) byId("models").append(...data.models.map(modelCard));
  byId("viewer").hidden = false;
  const pointers = new Map();
  let dragged = 0;
  const grip = () => {
    const [one, two = one] = pointers.values();
    return [(one[0] + two[0]) / 2, (one[1] + two[1]) / 2, Math.hypot(one[0] - two[0], one[1] - two[1]) || 1];
  };
  stage.onpointerdown = (event) => {
    dragged = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    stage.setPointerCapture(event.pointerId);
  };
  stage.onpointerup = stage.onpointercancel = (event) => void pointers.delete(event.pointerId);
  stage.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const [x, y, span] = grip();
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    const [across, down, factor] = [grip()[0] - x, grip()[1] - y, grip()[2] / span];
    dragged += Math.hypot(across, down);
    if (pointers.size > 1 || event.shiftKey || event.buttons > 1) panScene(across, down, factor);
    else turnScene(across, down);
  };
  stage.oncontextmenu = (event) => event.preventDefault();
  stage.onclick = (event) => {
    const gap = ({ centre }, spot = inScene(centre)) => (spot ? Math.hypot(spot[0] - event.offsetX, spot[1] - event.offsetY) : Infinity);
    const nearest = shown.cameras.reduce((best, next) => (gap(next) < gap(best) ? next : best));
    if (dragged < 5 && gap(nearest) < 25) choose({ photo: nearest.photo });
  };
  stage.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    panScene(0, 0, Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100));
  };
  stage.onkeydown = (event) => {
    const step = { ArrowLeft: [-30, 0], ArrowRight: [30, 0], ArrowUp: [0, -30], ArrowDown: [0, 30] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
    if (!(step || factor) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (factor) panScene(0, 0, factor);
    else (event.shiftKey ? panScene : turnScene)(...step);
  };
  for (const button of document.querySelectorAll("[data-view]")) button.onclick = () => showView(button.dataset.view);
  addEventListener("resize", redrawScene);
  showModel(0);
}
