// The pieces that the page is built from. Users' text only ever goes in as text nodes.
const LIST_STEP = 60;
const byId = (id) => document.getElementById(id);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const note = (text) => make("p", { className: "note" }, text);
const figure = ([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value));
const key = (shade, shape = "") => make("span", { className: `key ${shape}`, style: `--colour: ${shade}` });
const source = (photo, large) => `data:image/jpeg;base64,${(large && data.pictures[photo]) || data.previews[photo]}`;
const photoLink = (photo, more = "") => make("button", { onclick: () => choose({ photo }) }, data.names[photo] + more);

function picture(photo, large = false) {
  const image = make("img", { src: source(photo, large), alt: data.names[photo] });
  return make("span", { className: "picture", style: `--aspect: ${data.aspects[photo]}` }, image);
}

function photoCard(photo) {
  return make("button", { className: "card", onclick: () => choose({ photo }) }, picture(photo), data.names[photo]);
}

function pairCard(pair) {
  const ends = [data.a[pair], data.b[pair]];
  const pictures = ends.map((photo) => picture(photo));
  data.boxes[pair]?.forEach(([left, top, right, bottom], side) => {
    const inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    pictures[side].append(make("span", { className: "box", style: `inset: ${inset}` }));
  });
  const card = make(
    "button",
    { className: "card", onclick: () => choose({ ...chosen, pair }) },
    make("span", { className: "row" }, ...pictures),
    ends.map((photo) => data.names[photo]).join(" ↔ "),
    make("small", {}, standing(pair)),
  );
  card.dataset.pair = pair;
  card.classList.toggle("doubtful", !data.holds[pair]);
  card.classList.toggle("marked", marked.has(pair));
  return card;
}

/** Show `items` a step at a time. The list is one tab stop, and the arrow keys move within it. */
function fill(list, items, draw, step = LIST_STEP) {
  const buttons = () => [...list.querySelectorAll("button")];
  const rest = (current) => buttons().forEach((button) => (button.tabIndex = button === current ? 0 : -1));
  const append = (start, stop) => {
    list.append(...items.slice(start, stop).map((item) => draw(item)));
    if (stop >= items.length) return;
    const more = list.appendChild(make("button", {}, `Show more (${number(items.length - stop)} left)`));
    more.onclick = () => {
      const shown = buttons().length - 1;
      more.remove();
      append(stop, stop + LIST_STEP);
      buttons()[shown]?.focus();
    };
  };
  list.replaceChildren();
  append(0, step);
  rest(buttons()[0]);
  list.onkeydown = (event) => {
    const move = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    buttons()[buttons().indexOf(event.target) + move]?.focus();
  };
  list.addEventListener("focusin", (event) => rest(event.target));
  return list;
}

/** A heading and its list, or nothing for no items. */
function titled(title, items, draw, className = "names", step = LIST_STEP) {
  if (!items.length) return [];
  return [make("h3", {}, `${title} (${number(items.length)})`), fill(make("div", { className }), items, draw, step)];
}
