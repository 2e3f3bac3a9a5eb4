"use strict";
// Users' text only ever goes in as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c564b", "#7b52ab", "#a3a300"];
const LIST_STEP = 100;
const DRAFT_PAIRS = 8000; // drawn while the view moves; the rest follow when it stops

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const colour = (photo) => (data.groups[photo] < 0 ? "#777" : COLOURS[data.groups[photo] % COLOURS.length]);
const photos = data.names.map((_, photo) => photo);
const absent = new Set(data.absent);
const alone = photos.filter((photo) => data.groups[photo] < 0 && !absent.has(photo));
const pairsOf = photos.map(() => []);
data.a.forEach((a, row) => {
  pairsOf[a].push(row);
  pairsOf[data.b[row]].push(row);
});

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function showVerdict() {
  const sizes = [];
  for (const group of data.groups) if (group >= 0) sizes[group] = (sizes[group] || 0) + 1;
  const total = photos.length - absent.size;
  const holding = data.holds.reduce((sum, holds) => sum + holds, 0);
  const listed = sizes.slice(0, 8).map(number).join(", ") + (sizes.length > 8 ? ", …" : "");
  const whole = sizes.length === 1;
  const share = alone.length ? `${number(sizes[0] || 0)} of ${number(total)}` : `All ${number(total)}`;
  byId("verdict").textContent = whole
    ? `${share} photos ${data.project ? "hold" : "should hold"} together`
    : sizes.length
      ? `The photos fall into ${sizes.length} groups, of ${listed}`
      : "No two photos seem to overlap";
  byId("verdict").className = whole ? "" : "split";
  const remedy = data.project ? "run pairpick repair" : "pairpick match will try across the gaps";
  byId("advice").textContent =
    sizes.length > 1 ? `Expect a model for each group. If they show one place, ${remedy}.` : "";
  if (data.models) {
    const [largest = 0, ...others] = data.models;
    byId("verdict").textContent = `${number(largest)} of ${count(total, "photo")} are in the model`;
    byId("verdict").className = largest && !others.length ? "" : "split";
    byId("advice").textContent = others.length
      ? `There are also smaller models, of ${others.map(number).join(", ")} photos. To join them, add photos between.`
      : "";
  }
  const figures = [
    ["Photos", total],
    ["Pairs chosen", data.chosen],
    ["Exhaustive", (total * (total - 1)) / 2],
    ...(data.project ? [["Tried", data.inliers.filter((inliers) => inliers >= 0).length]] : []),
    [data.project ? "Verified" : "Likely to verify", holding],
    ["Without a partner", alone.length],
    ["Skipped", data.skipped.length],
    ["Duplicates", data.duplicates.length],
  ];
  for (const [name, value] of figures) {
    byId("figures").append(make("div", {}, make("dt", {}, name), make("dd", {}, number(value))));
  }
}

function preview(photo, box) {
  const image = make("img", { src: `data:image/jpeg;base64,${data.previews[photo]}`, alt: data.names[photo] });
  const button = make("button", { className: "preview", onclick: () => select(photo, true) }, image);
  if (box) {
    const [left, top, width, height] = [box[0], box[1], box[2] - box[0], box[3] - box[1]].map((v) => `${100 * v}%`);
    const frame = button.appendChild(make("span", { className: "box" }));
    Object.assign(frame.style, { left, top, width, height });
  }
  return button;
}

function pairFigure(row, first = data.a[row]) {
  const ends = [data.a[row], data.b[row]];
  const sides = first === ends[0] ? [0, 1] : [1, 0];
  const inliers = data.inliers[row];
  const facts = [`score ${data.scores[row]}`, data.wordings[data.reasons[row]]];
  if (data.project) facts.push(inliers > 0 ? `verified, ${inliers} inliers` : inliers ? "not tried" : "failed");
  else if (!data.holds[row]) facts.push("doubtful");
  const names = sides.map((side) => data.names[ends[side]]).join(" ↔ ");
  return make(
    "figure",
    { className: data.holds[row] ? "" : "doubtful" },
    ...sides.map((side) => preview(ends[side], data.boxes[row]?.[side])),
    make("figcaption", {}, names, make("br"), facts.join(" · ")),
  );
}

/** Append `items` a step at a time, so that a long list costs nothing until asked for. */
function fill(parent, items, draw, start = 0) {
  parent.append(...items.slice(start, start + LIST_STEP).map(draw));
  const rest = items.length - start - LIST_STEP;
  if (rest <= 0) return;
  const more = parent.appendChild(make("button", {}, `${number(rest)} more`));
  more.onclick = () => {
    more.remove();
    fill(parent, items, draw, start + LIST_STEP);
  };
}

function showLists() {
  const link = (photo) => make("button", { onclick: () => select(photo, true) }, data.names[photo]);
  const lists = [
    ["Left out of the model", data.leftOut || [], (photo) => [`${photo.name}: ${photo.reason}`]],
    ["Without a partner", alone, (photo) => [link(photo)]],
    ["Skipped files", data.skipped, (file) => [`${file.name}: ${file.reason}`]],
    ["Duplicates", data.duplicates, ([copy, original]) => [link(copy), " repeats ", link(original)]],
    ["Blank frames", data.blank, (photo) => [link(photo)]],
    ["Not in the project", data.absent, (photo) => [link(photo)]],
  ];
  for (const [title, items, describe] of lists.filter(([, items]) => items.length)) {
    const list = make("ul");
    fill(list, items, (item) => make("li", {}, ...describe(item)));
    byId("lists").append(make("h2", {}, `${title} (${number(items.length)})`), list);
  }
  for (const id of ["joins", "loops"]) {
    byId(id).append(...(data[id].length ? data[id].map((row) => pairFigure(row)) : ["None."]));
  }
}

const canvas = byId("graph");
const view = { scale: 1, x: 0, y: 0, selected: -1, timer: 0 };
const onScreen = (photo) => [data.places[photo][0] * view.scale + view.x, data.places[photo][1] * view.scale + view.y];

function fit() {
  const [width, height] = [0, 1].map((axis) => data.places.reduce((most, p) => Math.max(most, p[axis]), 1e-3));
  view.scale = Math.min((canvas.clientWidth - 40) / width, (canvas.clientHeight - 40) / height);
  view.x = (canvas.clientWidth - width * view.scale) / 2;
  view.y = (canvas.clientHeight - height * view.scale) / 2;
  draw();
}

function draw(most = DRAFT_PAIRS) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const spots = photos.map(onScreen);
  const inside = spots.map(([x, y]) => x >= 0 && y >= 0 && x <= canvas.clientWidth && y <= canvas.clientHeight);
  const line = (row, style) => {
    pen.strokeStyle = style;
    pen.beginPath();
    pen.moveTo(...spots[data.a[row]]);
    pen.lineTo(...spots[data.b[row]]);
    pen.stroke();
  };
  const dot = (photo, radius) => {
    pen.fillStyle = colour(photo);
    pen.beginPath();
    pen.arc(...spots[photo], radius, 0, 2 * Math.PI);
    pen.fill();
  };
  let row = 0;
  for (let drawn = 0; row < data.a.length && drawn < most; row++) {
    if (!inside[data.a[row]] && !inside[data.b[row]]) continue;
    const failed = data.inliers[row] === 0;
    line(row, data.holds[row] ? colour(data.a[row]) + "50" : failed ? "#d55e0030" : "#88888824");
    drawn++;
  }
  const radius = Math.max(1.2, Math.min(4.5, view.scale / 5));
  for (const photo of photos) if (inside[photo]) dot(photo, radius);
  if (view.selected >= 0) {
    pen.lineWidth = 1.5;
    for (const pair of pairsOf[view.selected]) line(pair, data.holds[pair] ? "#1d2430" : "#d55e00");
    dot(view.selected, 8);
    pen.strokeStyle = "#1d2430";
    pen.stroke();
  }
  clearTimeout(view.timer);
  if (row < data.a.length && most === DRAFT_PAIRS) view.timer = setTimeout(() => draw(10 * DRAFT_PAIRS), 300);
}

function select(photo, scroll) {
  view.selected = photo;
  const rows = [...pairsOf[photo]].sort((x, y) => data.scores[y] - data.scores[x]);
  const group = data.groups[photo] < 0 ? "No group" : `Group ${data.groups[photo] + 1}`;
  byId("photo").replaceChildren(
    make("h3", {}, data.names[photo]),
    make("p", { className: "note" }, `${group} · ${count(rows.length, "partner")}`),
    ...(rows.length ? [] : [preview(photo)]),
  );
  fill(byId("photo"), rows, (row) => pairFigure(row, photo));
  if (scroll) byId("explorer").scrollIntoView({ block: "nearest" });
  draw();
}

function listen() {
  let dragged = 0;
  canvas.onpointerdown = (event) => {
    dragged = 0;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    view.x += event.movementX;
    view.y += event.movementY;
    draw();
  };
  canvas.onclick = (event) => {
    const gaps = photos.map(onScreen).map(([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY));
    const nearest = gaps.reduce((best, gap, photo) => (gap < gaps[best] ? photo : best), 0);
    if (dragged < 5 && gaps[nearest] < 25) select(nearest);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    const factor = event.deltaY < 0 ? 1.25 : 0.8;
    view.scale *= factor;
    view.x = event.offsetX + (view.x - event.offsetX) * factor;
    view.y = event.offsetY + (view.y - event.offsetY) * factor;
    draw();
  };
  canvas.ondblclick = window.onresize = fit;
  const plain = (text) => text.normalize().toLowerCase();
  byId("search").oninput = (event) => {
    const [wanted, names] = [plain(event.target.value), data.names.map(plain)];
    const photo = names.includes(wanted) ? names.indexOf(wanted) : names.findIndex((name) => name.includes(wanted));
    if (photo >= 0) select(photo);
    else byId("photo").replaceChildren(make("p", { className: "note" }, "No photo has that in its name."));
  };
}

byId("legend").textContent =
  (data.located ? `${count(data.located, "photo")} on GPS positions, north up. ` : "Photos lie near their partners. ") +
  `Colour is the group; ${data.project ? "orange pairs failed, grey ones are untried" : "grey pairs are doubtful"}. ` +
  "Click a photo, drag, scroll to zoom, double-click to reset.";
showVerdict();
showLists();
listen();
fit();
select(data.joins.length ? data.a[data.joins[0]] : 0);
