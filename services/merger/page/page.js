// Draws overview.json once a second. All text goes in as text nodes, and the content security
// policy makes the browser refuse any string as markup.

const PERIOD_MS = 1000;
const TONES = {
  ready: "good", up: "good", done: "good", running: "busy", working: "busy",
  "in sync": "good", behind: "busy", missing: "bad",
  idle: "quiet", follower: "quiet", cancelled: "quiet", dropped: "quiet",
  failed: "bad", lost: "bad", foreign: "bad", away: "bad", unreachable: "bad",
};

const byId = id => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(child => child !== undefined && child !== false));
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Figures

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = value => value?.toLocaleString("en", { maximumFractionDigits: 0 });
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function real(value, digits = 4) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

function bytes(value, suffix = "") {
  if (value === undefined) return undefined;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${units[power]}${suffix}`;
}

const stateClass = word => `state ${TONES[word] ?? ""}`;
const state = word => html("span", { class: stateClass(word) }, word);

function bar(share) {
  const filled = html("span", {});
  filled.style.width = `${100 * Math.min(share, 1)}%`;
  return html("span", { class: "bar", "aria-hidden": true }, filled);
}

// Charts

// Round values that span low to high in about so many steps.
function ticks(low, high, steps, leastStep) {
  const rough = Math.max((high - low) / steps, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough * 0.999);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step);
}

function plot(frame, { x, y }, merges, unit) {
  const { width, height } = frame.getBoundingClientRect();
  const [low, high] = [Math.min(...y), Math.max(...y)];
  const levels = ticks(low, high, 4, (Math.abs(high) || 1) * 1e-4);
  const labels = levels.map(level => real(level, 6));
  const left = 10 + 7 * Math.max(...labels.map(label => label.length));
  const [right, top, bottom] = [width - 14, 10, height - 20];
  const end = Math.max(merges, 1);
  const across = value => left + (right - left) * value / end;
  const up = value => bottom - (bottom - top) * (value - levels[0]) / (levels.at(-1) - levels[0]);
  const marks = ticks(0, end, Math.max(width / 110, 4), 1).filter(mark => mark <= end);
  fill(frame, {}, [
    levels.map(level => svg("line", { x1: left, x2: right, y1: up(level), y2: up(level) })),
    levels.map((level, i) =>
      svg("text", { x: left - 6, y: up(level) + 4, "text-anchor": "end" }, labels[i])),
    marks.map(mark =>
      svg("text", { x: across(mark), y: height - 4, "text-anchor": "middle" },
        mark ? compact.format(mark) : `${unit} 0`)),
    svg("polyline", { points: x.map((at, i) => `${across(at)},${up(y[i])}`).join(" ") }),
    svg("circle", { cx: across(x.at(-1)), cy: up(y.at(-1)), r: 3 }),
  ]);
}

// A chart's width is known only once it is on the page, so the drawing is left in `plots`.
function chart(series, merges, plots, unit = "merge") {
  const title = series.source === "validation" ? `validation ${series.name}` : series.name;
  const frame = svg("svg", { role: "img", "aria-label": `${title} over ${unit}s` });
  plots.push(() => plot(frame, series, merges, unit));
  return html("figure", { class: series.source },
    html("figcaption", {}, title, " ", html("b", {}, real(series.last))), frame);
}

// The validation error is usually one of the named metrics, which says more.
function withoutRepeats(all) {
  const isAlike = (a, b) => a.y.every((y, i) => Math.abs(y - b.y[i]) <= 1e-3 * Math.abs(y));
  const scores = all.filter(series => series.source === "validation");
  return all.filter(series => series.source !== "validation" || series.name !== "error" ||
    !scores.some(other => other !== series && isAlike(series, other)));
}

// Training

function jobFacts(job) {
  return [
    `job ${job.job}`, job.kind,
    `${whole(job.tasks_done)} of ${plural(job.tasks, "task")} ` +
      `(${Math.floor(100 * job.tasks_done / job.tasks)}%)`,
    job.state === "running" && plural(job.active_workers, "worker"),
  ];
}

// A stream reports its counts among its metrics, and its error is one of the others.
function streamCard({ name, merges, series }, plots) {
  const counts = { rows: "row", bad_rows: "bad row", bad_files: "bad file" };
  const isCount = each => Object.hasOwn(counts, each.name);
  const facts = series.filter(each => isCount(each) && each.last)
    .map(each => plural(each.last, counts[each.name]));
  return html("article", { class: "card" },
    html("div", { class: "heading" },
      html("h3", {}, name), html("span", { class: "faint" }, ["stream", ...facts].join(" · ")),
      html("span", {})),
    html("div", { class: "charts" },
      series.filter(each => each.source === "metrics" && !isCount(each))
        .map(each => chart(each, merges, plots, "report"))));
}

function trainingCard(job, curve, plots) {
  if (curve?.stream) return streamCard(curve, plots);
  const facts = [...(job ? jobFacts(job) : ["model"]), curve && plural(curve.merges, "merge")];
  const word = job?.state ?? (curve.dropped && "dropped");
  return html("article", { class: "card" },
    html("div", { class: "heading" },
      html("h3", {}, job?.name || curve?.name || job.kind),
      html("span", { class: "faint" }, facts.filter(Boolean).join(" · ")),
      word ? state(word) : html("span", {})),
    job?.state === "running" && bar(job.tasks_done / job.tasks),
    job?.state === "failed" && html("p", {}, job.reason),
    curve && html("div", { class: "charts" },
      withoutRepeats(curve.series).map(series => chart(series, curve.merges, plots))));
}

function drawTraining({ jobs, curves }) {
  const plots = [];
  const ofJob = job => trainingCard(job, curves.find(curve => curve.object === job.model), plots);
  const cards = [
    ...jobs.filter(job => job.state === "running").map(ofJob),
    ...curves.filter(curve => !jobs.some(job => job.model === curve.object))
      .map(curve => trainingCard(undefined, curve, plots)),
    ...jobs.filter(job => job.state !== "running").map(ofJob),
  ];
  if (!cards.length) cards.push(html("div", { class: "card" }, note("No jobs or merges yet.")));
  byId("training").replaceChildren(...cards);
  plots.forEach(draw => draw());
}

// Tables

const note = text => html("p", { class: "faint" }, text);
const words = (title, value) => ({ title, value, class: "" });
const figure = (title, value) => ({ title, value, class: "figure" });

const LOAD = [
  figure("CPU", ({ load }) => load?.cores === undefined ? undefined
    : [`${Math.round(100 * load.cores)}%`, bar(load.cores)]),
  figure("Memory", ({ load }) => bytes(load?.resident_bytes)),
  figure("Messages/s", ({ load }) => whole(load?.messages_per_second)),
  figure("Traffic", ({ load }) => bytes(load?.bytes_per_second, "/s")),
];

const SHARDS = [
  words("Shard", shard => [`${shard.shard} `, html("span", { class: "faint" }, shard.endpoint)]),
  words("State", shard => state(shard.state)),
  figure("Data", shard => bytes(shard.bytes)),
  figure("Keys", shard => whole(shard.keys)),
  ...LOAD,
];

function copyState({ role, in_sync, lag }) {
  if (!role) return "missing";
  return in_sync ? "in sync" : lag ? "behind" : "not in sync";
}

const COPIES = [
  words("Copy", copy => [`${copy.of} `, html("span", { class: "faint" }, copy.endpoint)]),
  words("Role", copy => copy.role),
  words("State", copy => [state(copyState(copy)),
    copy.problem && html("div", { class: "faint" }, copy.problem)]),
  figure("Lag in records", copy => whole(copy.lag)),
];

// With a row for each copy that a shard should have and that is not running.
function copiesOf(of, { copies = [], replicas = 0 }) {
  return Array.from({ length: Math.max(copies.length, replicas) }, (_, i) => ({ of, ...copies[i] }));
}

const WORKERS = [
  words("Worker", worker => worker.worker),
  words("State", worker => state(worker.job ? "working" : "idle")),
  figure("Job", worker => worker.job),
  ...LOAD,
];

function shape(object) {
  if (object.kind === "table") return `${whole(object.dim)} values a key, ${object.optimizer}`;
  if (object.kind === "model") return `${object.dtype}, ${plural(object.merges, "merge")}`;
  if (object.sparse) return `${plural(object.rows, "row")}, ${object.dtype}`;
  return `${whole(object.rows)} × ${whole(object.cols)}, ${object.dtype}`;
}

const OBJECTS = [
  words("Name", object => object.name),
  words("Kind", object => object.kind === "matrix" && object.sparse ? "sparse matrix" : object.kind),
  words("Shape", shape),
  figure("Keys", object => whole(object.keys)),
  figure("Data", object => bytes(object.bytes)),
];

function drawTable(id, columns, rows, count) {
  const cell = row => (column, i) => html(i ? "td" : "th",
    { class: column.class, "data-title": column.title }, column.value(row));
  const table = html("table", {},
    html("thead", {}, html("tr", {},
      columns.map(column => html("th", { class: column.class }, column.title)))),
    html("tbody", {}, rows.map(row => html("tr", {}, columns.map(cell(row))))));
  const more = count > rows.length ? [note(`And ${whole(count - rows.length)} more.`)] : [];
  byId(id).replaceChildren(count ? table : note("None."), ...more);
}

function moveLine({ from, to, phase, moved_bytes, total_bytes, problem, reason }) {
  const sent = total_bytes ? `, ${bytes(moved_bytes)} of ${bytes(total_bytes)}` : "";
  const why = problem ?? reason;
  return html("p", { id: "move" }, `Resharding from ${from} to ${plural(to, "shard")}: ${phase}${sent}`,
    why ? ` (${why})` : "");
}

// The whole

function drawHealth(word, problem) {
  if (byId("health").textContent !== word) byId("health").textContent = word;
  if (byId("problem").textContent !== problem) byId("problem").textContent = problem;
  byId("health").className = stateClass(word);
  byId("problem").hidden = !problem;
  document.body.classList.toggle("stale", word === "unreachable");
}

const isFollower = ({ copies }) => copies?.[0].role === "follower";

function health(overview) {
  const { problem, authority_problem, copies } = overview;
  if (problem) return [isFollower(overview) && copies[0].in_sync ? "follower" : "not ready", problem];
  return ["ready", authority_problem ? `The merger can't fail over now: ${authority_problem}` : ""];
}

function draw(overview) {
  const { shards, workers, objects, counts } = overview;
  byId("release").textContent = overview.release;
  // Only the primary hears from the shards and workers.
  document.querySelector("main").style.display = isFollower(overview) ? "none" : "";
  byId("summary").textContent = isFollower(overview) ? "" : [
    `${shards.filter(shard => shard.state === "up").length} of ${plural(shards.length, "shard")} up`,
    plural(counts.workers, "worker"), `${plural(counts.running_jobs, "job")} running`,
  ].join(" · ");
  drawTraining(overview);
  const all = [...shards, ...overview.spares.map(spare =>
    ({ ...spare, state: spare.state === "up" ? "spare" : spare.state }))];
  drawTable("shards", SHARDS, all, all.length);
  if (overview.move) byId("shards").prepend(moveLine(overview.move));
  const copies = [
    ...copiesOf("merger", overview), ...all.flatMap(shard => copiesOf(`shard ${shard.shard}`, shard)),
  ];
  byId("replicated").hidden = !copies.length;
  drawTable("copies", COPIES, copies, copies.length);
  drawTable("workers", WORKERS, workers, counts.workers);
  drawTable("objects", OBJECTS, objects, counts.objects);
}

let latest;

async function refresh() {
  try {
    const response = await fetch("overview.json", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(await response.text());
    latest = await response.json();
  } catch (error) {
    drawHealth("unreachable", `No figures from the merger: ${error.message}`);
    return;
  }
  drawHealth(...health(latest));
  // Drawing again would take away a name that someone is about to copy.
  if (getSelection().isCollapsed) draw(latest);
}

addEventListener("resize", () => latest && draw(latest));
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise(resolve => setTimeout(resolve, PERIOD_MS));
}
