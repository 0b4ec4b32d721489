// Whatever comes from the run goes into the page as text nodes, never as markup.

const $ = (id) => document.getElementById(id);
const WAIT_FOR_KEYS_MS = 150;

const run = await (await get("run", {})).json();
// The address keeps this, so that a view can be reloaded or shared.
const view = { split: run.splits[0], method: run.methods[0], filter: "all", search: "", first: 0, place: "" };
Object.assign(view, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
view.first = Number(view.first);
let page = { rows: [], counts: {} };
let listing = new AbortController();
let showing = new AbortController();

async function get(path, query, signal) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function sentenceOf({ sentence, blank, answer }) {
  const pieces = sentence.split("_____");
  const [before, after] = [pieces.slice(0, blank), pieces.slice(blank)].map((side) => side.join("_____"));
  return [before, element("mark", {}, answer || "_____"), after];
}

function rowOf(row) {
  const [mark, kind] = row.correct === null ? ["", ""] : row.correct ? ["✓ ", "right"] : ["✗ ", "wrong"];
  const guess = element("span", { class: kind }, mark + (row.prediction || "(no answer)"));
  const item = element("li", { id: `blank-${row.index}`, role: "option" }, element("span", {}, ...sentenceOf(row)), guess);
  item.onclick = () => choose(row.index);
  return item;
}

function filterOf([name, count]) {
  const button = element("button", { "aria-pressed": name === view.filter }, `${name} ${count.toLocaleString("en")}`);
  if (name.endsWith("by video")) button.title = `Against ${page.against}`;
  button.onclick = () => change({ filter: name }).then(() => $("list").focus());
  return button;
}

// `at` is the row to choose, if the chosen blank is not on the page.
async function list(at = 0) {
  listing.abort();
  listing = new AbortController();
  page = await (await get("blanks", view, listing.signal)).json();
  view.filter = page.filter;
  const total = page.counts[view.filter];
  const [from, to, of] = [view.first + 1, view.first + page.rows.length, total].map((each) => each.toLocaleString("en"));
  $("status").textContent = total ? `${from}–${to} of ${of}` : "No blank matches.";
  $("accuracy").textContent = page.accuracy === null ? "" : `accuracy ${page.accuracy.toFixed(3)}`;
  $("previous").disabled = view.first === 0;
  $("next").disabled = view.first + run.page >= total;
  $("filters").replaceChildren(...Object.entries(page.counts).map(filterOf));
  $("list").replaceChildren(...page.rows.map(rowOf));
  choose((page.rows.find((row) => String(row.index) === String(view.place)) ?? page.rows.at(at))?.index ?? "");
}

function change(changes, at = 0) {
  Object.assign(view, { first: 0 }, changes);
  return list(at).catch(report);
}

function report(error) {
  if (error.name !== "AbortError") $("status").textContent = `Cannot load: ${error.message}`;
}

function choose(place) {
  view.place = place;
  location.replace(`#${new URLSearchParams(view)}`);
  showing.abort();
  showing = new AbortController();
  for (const item of $("list").children) item.setAttribute("aria-selected", item.id === `blank-${place}`);
  $("details").hidden = place === "";
  if (place === "") return;
  $("list").setAttribute("aria-activedescendant", `blank-${place}`);
  $(`blank-${place}`).scrollIntoView({ block: "nearest" });
  show(showing.signal).catch(report);
}

function answersOf(line, answer) {
  const words = line.words.map((word, at) => {
    const chance = line.probabilities && line.problem === null ? element("small", {}, ` ${line.probabilities[at].toFixed(2)}`) : "";
    return element("span", { class: answer && word === answer ? "word right" : "word" }, word || "(no answer)", chance);
  });
  const said = [line.reply && `“${line.reply}”`, line.problem].filter(Boolean).join(" · ");
  const name = element("th", { scope: "row", class: line.condition && "condition" }, line.condition || line.method);
  return element("tr", {}, name, element("td", {}, ...words, element("div", { class: "reply" }, said)));
}

async function show(signal) {
  const asked = { split: view.split, place: view.place, method: view.method };
  const blank = await (await get("blank", asked, signal)).json();
  $("sentence").replaceChildren(...sentenceOf(blank));
  $("answers").replaceChildren(...blank.answers.map((line) => answersOf(line, blank.answer)));
  $("facts").replaceChildren(...blank.facts.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  const isNewClip = $("clip").dataset.clip !== blank.clip_id;
  if (isNewClip) fill("clip", null, "Loading the clip…");
  fill("attention", null, "");
  await new Promise((done) => setTimeout(done, WAIT_FOR_KEYS_MS)); // a held key converts no clip
  const load = async (path) => (await get(path, asked, signal)).blob();
  await Promise.all([
    load("attention").then((blob) => fill("attention", blob, blob.size ? `Where ${asked.method} looked` : "")),
    isNewClip && load("clip").then((blob) => {
      fill("clip", blob, !blob.size ? "Neither the video nor its frames are here." : blob.type.startsWith("image") ? "Its stored key frames" : "");
      $("clip").dataset.clip = blank.clip_id;
    }),
  ]);
}

function fill(id, blob, caption) {
  URL.revokeObjectURL($(id).querySelector("[src]")?.src);
  delete $(id).dataset.clip;
  let media = "";
  if (blob?.size) {
    const src = URL.createObjectURL(blob);
    media = blob.type.startsWith("video") ? element("video", { src, controls: "", autoplay: "", loop: "" }) : element("img", { src, alt: caption });
    media.muted = true;
  }
  $(id).replaceChildren(media, element("figcaption", {}, caption));
}

function turn(pages, at = 0) {
  if (!$(pages > 0 ? "next" : "previous").disabled) change({ first: Math.max(0, view.first + pages * run.page) }, at);
}

function step(rows) {
  const at = page.rows.findIndex((row) => row.index === view.place) + rows;
  if (page.rows[at]) choose(page.rows[at].index);
  else turn(rows, rows > 0 ? 0 : -1);
}

function pause() {
  const video = $("clip").querySelector("video");
  video?.[video.paused ? "play" : "pause"]();
}

const KEYS = {
  ArrowDown: () => step(1), j: () => step(1), ArrowUp: () => step(-1), k: () => step(-1),
  ArrowRight: () => turn(1), ArrowLeft: () => turn(-1), "/": () => $("search").select(), p: pause,
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, video")) return;
  let act = KEYS[event.key] ?? (/^[1-9]$/.test(event.key) && (() => $("filters").children[event.key - 1]?.click()));
  if (event.target === $("search")) act = ["Enter", "ArrowDown"].includes(event.key) && (() => $("list").focus());
  if (!act) return;
  event.preventDefault();
  act();
});

document.title = $("title").textContent = `vfib · ${run.name}`;
for (const [id, names] of [["method", run.methods], ["split", run.splits]]) {
  $(id).append(...names.map((name) => new Option(name, name)));
  $(id).value = view[id] = names.includes(view[id]) ? view[id] : names[0];
  $(id).onchange = () => change({ [id]: $(id).value });
}
$("search").value = view.search;
$("search").oninput = () => change({ search: $("search").value });
$("previous").onclick = () => turn(-1);
$("next").onclick = () => turn(1);
$("list").focus();
list().catch(report);
