// The headline, and a section for each question that people bring.
const MOSTLY = 0.9; // of the photos in one piece is good news
const FIRST_CARDS = 6;
const FEW_PARTNERS = 2;

function reasonItem({ text, remedy, photos: names }) {
  const link = (name) => (photoNamed.has(name) ? photoLink(photoNamed.get(name)) : make("span", {}, `${name} `));
  return make("li", {}, make("strong", {}, text), ` ${remedy}`, fill(make("div"), names, link, FIRST_CARDS));
}

function nextSteps(number, model) {
  const step = (words, command) => [make("p", {}, words), make("pre", {}, command)];
  if (hasNewMarks()) return [...step("Your marks are not applied yet. Save deny.txt beside this page, then run in its folder:", data.commands.withMarks), make("button", { onclick: goToSave }, "Go to Save")];
  const useList = data.commands.useList ? step(`This page shows the list ${data.list}. To use it, run in this page's folder:`, data.commands.useList) : [];
  if (!data.models) return [...useList, ...step("To go on to a model with pairpick, run in this page's folder:", data.commands.toModel)];
  if (!data.verdict) return data.projectVerdict && data.projectVerdict !== "good" ? [note("The project's own report.html gives the reasons.")] : [];
  const again = data.verdict === "good" ? [] : step("Do as it says above. Then run in this page's folder:", data.commands.again);
  if (!model) return again;
  const files = make("p", {}, `Beside this page are sparse/${number}, the model for COLMAP and what reads its files; and ${ofModel("points.ply", number)}, the points.`);
  if (model.verdict === "bad") return [...again, files];
  if (data.splat) return [...again, files, ...step("To train a Gaussian splat, run in that folder:", `ns-train splatfacto --data ${ofModel("splat", number)}`)];
  return [...again, files, ...step("To prepare it for Gaussian splatting, run in that folder:", data.commands.toSplat)];
}

let modelForSteps = 0;
function showNextSteps(number = modelForSteps) {
  byId("next").replaceChildren(...nextSteps((modelForSteps = number), data.models?.[number]));
}

/** All that follows the model that is shown, if there is one. */
function showFacts(shownNumber) {
  const [{ total }, model] = [data, data.models?.[shownNumber]];
  const masked = data.fixed ? [`An overlay or border that is fixed in the frame was masked in ${count(data.fixed, "photo")}.`] : [];
  const way = [...(model?.lenses ?? []).slice(0, 3).map((words) => `Camera: ${words}.`), model?.rig && `Rig: ${model.rig}.`, model?.frame && `Frame: ${model.frame}.`];
  byId("advice").textContent = [...(data.verdict ? way : adviceOnPairs()), ...masked].filter(Boolean).join(" ");
  showNextSteps(shownNumber);
  const of = data.models?.length > 1 ? ` of model ${shownNumber}` : "";
  const figures = [
    ["Photos", total],
    ...(model ? [[`Points${of}`, model.count], [`Error${of}`, `${model.error} px`]] : [["Possible pairs", (total * (total - 1)) / 2]]),
    data.project ? ["Tried", data.inliers.filter((inliers) => inliers >= 0).length] : ["Pairs chosen", data.chosen],
    [data.project ? "Verified" : "Likely to verify", data.holds.reduce((sum, holds) => sum + holds, 0)],
    ["Without a partner", alone.length],
    ["Suspected look-alikes", suspects.size],
  ];
  byId("figures").replaceChildren(...figures.map(([name, value]) => figure([name, number(value)])));
}

function leftOutCard({ name, reason }) {
  const card = photoCard(photoNamed.get(name));
  card.append(make("strong", {}, reason), make("small", {}, remedyFor(name)));
  return card;
}

const sizes = data.models?.map(({ cameras }) => cameras.length) ?? members.map((own) => own.length);
const [largest = 0, whole = largest >= MOSTLY * data.total] = [sizes[0]];
const piece = data.models ? "model" : "group";

function adviceOnPairs(apart = data.total - largest) {
  return [
    data.project ? "This is verified, on full-size matches." : "This is expected, from thumbnails; nothing has been matched yet.",
    whole && apart > 0 && `${number(apart)} ${apart === 1 ? "is" : "are"} apart from the rest.`,
    ...data.samePlace.map((own) => `Groups ${own.map(groupName).join(", ")} show one place, which SIFT can't join. ${data.joinVisits}`),
    !whole && sizes.length > 1 && !data.samePlace.length && `They seem to be different places, so each ${piece} stands alone.`,
    data.undecided.length && "Parts of the scene look alike, and nothing tells them apart, so the model may be folded.",
  ];
}

function showVerdict() {
  const share = largest === data.total ? `All ${number(data.total)}` : `${number(largest)} of ${number(data.total)}`;
  const state = data.models ? "are in the model" : data.project ? "hold together" : "should hold together";
  const listed = sizes.slice(0, 6).map(number).join(", ") + (sizes.length > 6 ? ", …" : "");
  let headline = `${share} photos ${state}`;
  if (!sizes.length) headline = data.models ? "No model could be made" : "No two photos seem to overlap";
  else if (!whole && sizes.length > 1) headline = `The photos fall into ${sizes.length} ${piece}s, of ${listed}`;
  const verdict = data.verdict || data.projectVerdict;
  if (verdict && sizes.length) headline = `The model is ${verdict}. ${share} photos are in it`;
  const scenes = data.verdict ? data.models.filter(({ verdict }) => verdict) : [];
  if (scenes.length > 1) headline = `${scenes.length} places have a model each: ${scenes.map(({ cameras, verdict }) => `${count(cameras.length, "photo")}, ${verdict}`).join("; ")}`;
  Object.assign(byId("verdict"), { textContent: headline, className: verdict || (!whole || data.undecided.length ? "split" : data.models ? "unjudged" : "") });
  byId("reasons").append(...data.reasons.map(reasonItem));
  byId("source").textContent = `${data.folder}, ${data.date}`;
  document.title = `${headline}: pairpick`;
  showFacts(0);
}

function groupCard(group) {
  const own = members[group];
  const sample = new Set([0, 1, 2, 3].map((part) => own[Math.floor(((part + 0.5) * own.length) / 4)]));
  return make(
    "button",
    { className: "card", onclick: () => choose({ group }) },
    make("strong", {}, key(colour(group)), `Group ${groupName(group)}: ${count(own.length, "photo")}`),
    make("span", { className: "row" }, ...[...sample].map((photo) => picture(photo))),
    make("small", {}, `${data.names[own[0]]} to ${data.names[own.at(-1)]}`),
  );
}

function joinCard(pair) {
  const own = data.hanging[pair];
  const words = data.holds[pair] ? `${count(own.length, "photo")} ${own.length === 1 ? "hangs" : "hang"} on this` : `${count(own.length, "photo")} are cut off here`;
  const onclick = () => {
    view.ringed = own;
    canvas.scrollIntoView({ block: "center" });
    fit([...own, data.a[pair], data.b[pair]]);
  };
  return make("div", {}, pairCard(pair), make("button", { className: "hanging", onclick }, `${words}: show on the map`));
}

/** One mark denies every pair between the two sides, so that the next run tries no other instead. */
function questionCard({ first, second, pairs }) {
  const lines = first.flatMap((a) => second.map((b) => lineOf([Math.min(a, b), Math.max(a, b)])));
  const box = make("input", { type: "checkbox", onchange: () => markLines(lines, box.checked) });
  questionBoxes.set(box, lines);
  return make(
    "div",
    { className: "question" },
    make("h3", {}, "In question: do these two sets of photos show one place, or two like places?"),
    ...titled("One side", first, photoCard, "gallery photos", 2 * FIRST_CARDS),
    ...titled("The other side", second, photoCard, "gallery photos", 2 * FIRST_CARDS),
    ...titled("The pairs that join them", pairs, pairCard, "gallery", FIRST_CARDS),
    make("p", {}, "Photos taken between the two sides would settle it, and keep the model in one piece."),
    make("label", {}, box, " They are two places: deny every pair between them"),
    make("p", {}, make("button", { onclick: goToSave }, "Go to Save")),
  );
}

function showSections() {
  const guesses = data.a.slice(0, data.chosen).filter((a, pair) => data.groups[a] !== data.groups[data.b[pair]] && !(data.inliers[pair] >= 0)).length;
  byId("between").textContent =
    `A group is photos joined by ${LIKELY} pairs, and gives at most one model.` +
    (guesses ? ` The list also has ${count(guesses, "untried pair")} between groups or to lone photos. Such guesses mostly fail, and one that verifies joins the two.` : "");
  byId("fate").textContent = suspects.size ? "These contradict surer pairs, and are left out unless you pass --keep-look-alikes or --allow." : "";
  fill(byId("cards"), [...members.keys()], groupCard, 2 * FIRST_CARDS);
  fill(byId("joins"), data.joins, joinCard, FIRST_CARDS);
  for (const id of ["suspects", "loops"]) fill(byId(id), data[id], pairCard, FIRST_CARDS);
  const wanting = data.reasons.filter(({ remedy }) => /\b(add|take) [a-z ]*(photos|more)/i.test(remedy));
  byId("more-photos").append(...wanting.map(reasonItem));
  for (const id of ["cards", "suspects", "loops"]) if (!byId(id).children.length) byId(id).append("None.");
  if (!data.joins.length) byId("joins").append(wanting.length ? "No single pair is a weak join." : "None.");

  byId("in-question").append(...data.questions.map(questionCard));
  byId("contradicted").append(...titled("Pairs that the cameras contradict", data.contradicted, pairCard, "gallery", FIRST_CARDS));

  const thin = members.flat().filter((photo) => data.leaders[photo] === photo && partnersOf(photo).length <= FEW_PARTNERS);
  byId("needy").append(
    ...titled("Without a partner", alone, photoCard, "gallery photos alone", 2 * FIRST_CARDS),
    ...titled("With only one or two partners", thin, photoCard, "gallery photos", 2 * FIRST_CARDS),
  );
  const explained = (entry) => make("div", {}, `${entry.name}: ${entry.reason}`);
  const tied = (words, to) => (photo) => photoLink(photo, ` ${words} ${data.names[to[photo]]}`);
  const ties = [
    ["Duplicates", photos.filter((photo) => data.originals[photo] !== photo), tied("repeats", data.originals)],
    ["Frames without a baseline", photos.filter((photo) => data.leaders[photo] !== data.originals[photo]), tied("is from the spot of", data.leaders)],
  ];
  byId("pieces").append(...ties.flatMap((list) => titled(...list, "names", 2 * FIRST_CARDS)));
  const lists = [
    ["Skipped files", data.skipped, explained],
    ["Blank frames", data.blank, photoLink],
    ["Not in the project", data.absent, photoLink],
  ].flatMap((list) => titled(...list, "names", 2 * FIRST_CARDS));
  // A model from elsewhere comes with no reasons.
  const unplaced = data.models && !data.verdict ? photos.filter((photo) => !absent.has(photo) && modelOf(photo) < 0).map((photo) => ({ name: data.names[photo], reason: data.groups[photo] < 0 ? `has no ${LIKELY} partner` : "not placed by the mapper" })) : data.leftOut;
  lists.unshift(...titled("Left out of the model", unplaced.filter(({ name }) => photoNamed.has(name)), leftOutCard, "gallery left-out", 2 * FIRST_CARDS));
  byId("lists").append(...(lists.length ? lists : ["Nothing."]));
  for (const button of document.querySelectorAll("nav button")) {
    const heading = byId(button.dataset.to).querySelector("h2");
    button.onclick = () => (heading.scrollIntoView(), heading.focus());
  }
}

showVerdict();
showSections();
startMarks();
startMap();
startModel();
startSelection();
