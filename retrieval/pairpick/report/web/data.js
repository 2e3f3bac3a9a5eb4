// The report's data, and what follows from it. Photos and pairs go by their numbers.
const data = JSON.parse(document.getElementById("data").textContent);
const photos = data.names.map((_, photo) => photo);
const absent = new Set(data.absent);
const suspects = new Set(data.suspects);
const deniedCodes = new Set(data.denied.map(String));
const isDenied = (pair) => deniedCodes.has(String([data.a[pair], data.b[pair]]));
const weakJoins = new Set(data.joins);
const FINDINGS = {
  TURNED: ": by surer pairs, the cameras face other ways",
  DISPLACED: ": by surer pairs, these are two places",
  FOLDING: ": it folded the model",
};
const LIKELY = data.project ? "verified" : "likely";

const modelOf = (photo) => data.models?.findIndex((model) => model.cameras.some((camera) => camera.photo === photo)) ?? -1;
/** As the project's folder names a model's file. */
const ofModel = (name, number) => (number ? name.replace(/\.|$/, `-${number}$&`) : name);

const letters = (group) => (group < 26 ? "" : letters(Math.floor(group / 26) - 1)) + String.fromCharCode(65 + (group % 26));
/** Beside models, which have their folders' numbers, groups go by letters. */
const groupName = (group) => (data.models ? letters(group) : `${group + 1}`);

const members = [];
for (const photo of photos) if (data.groups[photo] >= 0) (members[data.groups[photo]] ??= []).push(photo);
const alone = photos.filter((photo) => data.groups[photo] < 0 && !absent.has(photo));

const pairsOf = photos.map(() => []);
data.a.forEach((a, pair) => {
  pairsOf[a].push(pair);
  pairsOf[data.b[pair]].push(pair);
});
const otherOf = (pair, photo) => (data.a[pair] === photo ? data.b[pair] : data.a[pair]);
const isCopy = (pair) => data.originals[data.a[pair]] === data.originals[data.b[pair]];
/** A copy of a photo that is alone is no partner. */
const partnersOf = (photo) => (data.groups[photo] < 0 ? [] : pairsOf[photo].filter((pair) => data.holds[pair]));

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (chance) => (chance > 0.99 ? "over 99 %" : chance < 0.01 ? "under 1 %" : `${Math.round(100 * chance)} %`);
const metres = (value) => (value >= 1000 ? `${number(+(value / 1000).toFixed(1))} km` : `${+value.toFixed(value < 10 ? 1 : 0)} m`);
/** The longest of 1, 2 or 5 times a power of ten that fits. */
const roundLength = (most, power = 10 ** Math.floor(Math.log10(most))) => power * ([5, 2].find((step) => step * power <= most) ?? 1);
// Each hue is a golden angle from the last, so that no two groups share one.
const colour = (group, tone = "var(--tone)") => `hsl(${(205 + 137.508 * group) % 360} 70% ${tone})`;

const photoNamed = new Map(data.names.map((name, photo) => [name, photo]));
const remedies = new Map(data.reasons.filter(({ check }) => check === "left out").flatMap(({ photos, remedy }) => photos.map((name) => [name, remedy])));
const remedyFor = (name) => remedies.get(name) ?? "";

/** How a pair stands, in a few words. */
function standing(pair) {
  if (isDenied(pair)) return "denied, so it is left out";
  if (suspects.has(pair)) return `suspected look-alike${FINDINGS[data.findings[pair]] ?? ""}`;
  if (data.undecided.includes(pair)) return `in question, with ${number(data.inliers[pair])} matches`;
  if (data.contradicted.includes(pair)) return `verified, by ${number(data.inliers[pair])} matches that the cameras contradict`;
  if (isCopy(pair)) return "the same picture";
  if (data.inliers[pair] > 0) return `verified, by ${number(data.inliers[pair])} matches`;
  if (data.inliers[pair] === 0) return "failed to verify";
  const chance = data.chances[pair] === null ? "not checked" : `${percent(data.chances[pair])} chance of verifying`;
  return data.project ? `not tried; ${chance}` : chance;
}

/** In a straight line, or null without both positions. */
function distance(pair) {
  const ends = [data.positions[data.a[pair]], data.positions[data.b[pair]]];
  return ends.includes(null) ? null : Math.hypot(...ends[0].map((value, axis) => value - ends[1][axis]));
}

function whereabouts(photo) {
  const [[east, north], origin] = [data.positions[photo], data.names[data.positions.findIndex(Boolean)]];
  return `By GPS, ${metres(Math.abs(east))} ${east < 0 ? "west" : "east"} and ${metres(Math.abs(north))} ${north < 0 ? "south" : "north"} of ${origin}.`;
}

/** [x, y in the first photo, x, y in the second] of each matched point, in shares of the sides. */
function matchedPoints(pair) {
  const shares = [...atob(data.points[pair] ?? "")].map((byte) => byte.charCodeAt(0) / 255);
  return Array.from({ length: shares.length / 4 }, (_, point) => shares.slice(4 * point, 4 * point + 4));
}

/** Photos and skipped files whose names fit, whatever the case, the spaces, or the path before. */
function find(query) {
  const plain = (text) => text.normalize().toLowerCase().replaceAll("\\", "/").replace(/%20|[\s"']/g, "");
  const wanted = plain(query);
  const file = wanted.slice(wanted.lastIndexOf("/") + 1);
  const whole = (name) => `/${wanted}`.endsWith(`/${plain(name)}`);
  const tests = [(name) => whole(name) || plain(name).includes(wanted), (name) => file && plain(name).includes(file)];
  for (const fits of wanted ? tests : []) {
    const found = photos.filter((photo) => fits(data.names[photo]));
    const skipped = data.skipped.filter((entry) => fits(entry.name));
    found.sort((x, y) => whole(data.names[y]) - whole(data.names[x]));
    if (found.length + skipped.length) return { found, skipped };
  }
  return { found: [], skipped: [] };
}
