import { parse, readBox } from "./json.js";
import { ask, onKey, store, stored } from "./key.js";

const MOST_EXPLAINED = 100, MOST_CONTRIBUTIONS = 12, POLL_MS = 3000;
const $ = (id) => document.getElementById(id);
// Everything is written as text, never as HTML: names and values come from users' logs.
function element(tag, children = [], length) {
  const made = document.createElement(tag);
  made.append(...[children].flat());
  if (length !== undefined) made.style.setProperty("--length", `${100 * length || 0}%`);
  return made;
}
const say = (id, text) => Object.assign($(id), { textContent: text, hidden: !text });
const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
const figure = (number) => String(Number(number.toPrecision(3)));
const spelled = (value) => Array.isArray(value) ? value.join(", ") : typeof value === "object" && value ? Object.entries(value).map((pair) => pair.join(" ")).join(", ") : String(value);

let card, latest = 0, isOwed = true;

// Each candidate as an object, whether they were sent as objects, as bare ids or as columns.
function asObjects(candidates) {
  if (Array.isArray(candidates)) return candidates.map((each) => typeof each === "object" && each ? each : { id: each });
  const columns = Object.entries(candidates ?? {}).filter(([, column]) => Array.isArray(column));
  return (columns[0]?.[1] ?? []).map((_, row) => Object.fromEntries(columns.map(([name, column]) => [name, column[row]])));
}

function explanation({ baseline, contributions, unknown_features }, sent) {
  const parts = Object.entries(contributions).filter(([, amount]) => amount).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const others = parts.splice(MOST_CONTRIBUTIONS);
  const rows = parts.map(([name, amount]) => {
    const value = sent[name] ?? (name === card.item ? sent.id : undefined);
    const shown = value === undefined ? "" : ` ${spelled(value).slice(0, 40)}`;
    return [[name, element("small", shown + (unknown_features.includes(name) ? " (unknown)" : ""))], amount];
  });
  if (others.length) rows.push([`${others.length} others`, others.reduce((sum, [, amount]) => sum + amount, 0)]);
  const most = Math.max(1, ...rows.map(([, amount]) => Math.abs(amount)));
  const cells = rows.flatMap(([title, amount]) => {
    const bar = Object.assign(element("i", [], Math.abs(amount) / most / 2), { className: amount < 0 ? "down" : "" });
    return [element("div", title), element("div", bar), element("output", (amount > 0 ? "+" : "") + amount.toFixed(2))];
  });
  const about = `With nothing known, the logit is ${baseline.toFixed(2)}, or ${percent(1 / (1 + Math.exp(-baseline)))}. Each feature adds:`;
  return Object.assign(element("div", [element("small", about), ...cells]), { className: "why" });
}

function resultRow(result, sent, score, best, order) {
  const words = card.features.filter((each) => !each.context && each.name !== card.item && typeof sent[each.name] === "string");
  const title = sent[(words.find((each) => each.type === "text") ?? words[0])?.name];
  const facts = Object.entries(result.probabilities ?? { [card.labels[0]]: result.probability }).map(([label, share]) => `${label} ${percent(share)}`);
  if (sent.bid != null) facts.push(`bid ${spelled(sent.bid)}`);
  if (result.expected_value !== undefined) facts.push(`expected value ${figure(result.expected_value)}`);
  if (result.unknown_features?.length) facts.push(`unknown to the model: ${result.unknown_features.join(", ")}`);
  const name = element("div", [element("span", spelled(result.id ?? `candidate ${result.index}`)), title ? ` · ${title.slice(0, 80)}` : ""]);
  const head = element("b", order === "expected_value" ? figure(score) : percent(score));
  const details = element("details", element("summary", [name, head, element("small", facts.join(" · "))], score / best));
  if (result.contributions) details.append(explanation(result, sent));
  return element("li", details);
}

function show(answer, context, candidates, order) {
  const scoreOf = (result) => result[order] ?? result.probabilities?.[order] ?? result.probability;
  const rows = answer.results.map((each) => resultRow(each, { ...context, ...candidates[each.index] }, scoreOf(each), scoreOf(answer.results[0]), order));
  $("results").replaceChildren(...rows);
  if (rows.length) rows[0].firstChild.open = true;
  const hasBids = candidates.some((each) => each.bid != null);
  const notes = [
    hasBids && order !== "expected_value" && "The bids play no part in this order; choose expected value to use them.",
    $("explain").checked && candidates.length > MOST_EXPLAINED && `Over ${MOST_EXPLAINED} results are not explained.`,
    answer.absent && `Not given, so scored as missing: ${answer.absent.join(", ")}.`,
    answer.unknown && `Not in the catalogue, so left out: ${answer.unknown.join(", ")}.`,
  ];
  say("notes", notes.filter(Boolean).join(" "));
}

async function rank() {
  const turn = ++latest;
  try {
    const context = readBox($("context"), "{}"), sent = readBox($("candidates"), "[]"), candidates = asObjects(sent.value);
    // Until the user has chosen an order, bids are used if every candidate has one.
    if (!stored("order")) $("order").value = candidates.length && candidates.every((each) => each.bid != null) ? "expected_value" : "probability";
    const order = $("order").value || "probability", explain = $("explain").checked && candidates.length <= MOST_EXPLAINED;
    const began = performance.now();
    const answer = parse(await ask("rank", `{"context": ${context.text}, "candidates": ${sent.text}, "order_by": ${JSON.stringify(order)}, "explain": ${explain}}`));
    const took = performance.now() - began;
    if (answer.version !== card?.version) await readCard();
    if (turn !== latest) return;
    show(answer, context.value, candidates, order);
    $("latency").textContent = `by ${answer.version}${answer.version === card.canary?.version ? ", the canary" : ""}, in ${took.toFixed(1)} ms`;
    for (const id of ["error", "status"]) say(id, "");
    isOwed = false;
  } catch (error) {
    if (turn !== latest) return;
    isOwed = Boolean(error.isServers || error.needsKey);
    $("results").replaceChildren();
    for (const id of ["notes", "error", "status"]) say(id, "");
    $("latency").textContent = "";
    say(isOwed ? "status" : "error", error.message);
  }
}

async function readCard() {
  const before = JSON.stringify(card);
  card = parse(await ask("model"));
  if (JSON.stringify(card) === before) return;
  const { model, metrics, features, canary, shadow } = card;
  const isSent = (each) => each.serve_as === null && !(each.of_clock || each.item_in || each.counted);
  const names = (context) => features.filter((each) => each.context === context && isSent(each)).map((each) => each.name).join(", ");
  const facts = {
    name: card.name + (card.synthetic ? " (trained on synthetic data)" : ""),
    version: card.version,
    canary: canary && `${canary.version}, for ${percent(canary.share)}`,
    shadow: shadow?.version,
    architecture: model.kind === "dcn-v2" ? `DCN-V2, ${model.cross}, ${model.structure}` : "Deep Crossing",
    runtime: `${card.provider}, ${card.precision}`,
    validation: `AUC ${metrics.auc?.toFixed(4)}, log loss ${metrics.logloss.toFixed(4)}`,
    context: names(true) || "none",
    candidate: names(false),
  };
  $("card").replaceChildren(...Object.entries(facts).flatMap(([name, fact]) => fact ? [element("dt", name), element("dd", fact)] : []));
  const orders = [[card.labels[0], "probability"], ...card.labels.slice(1).map((label) => [label, label]), ["expected value", "expected_value"]];
  const chosen = stored("order") || $("order").value;
  $("order").replaceChildren(...orders.map(([title, value]) => new Option(title, value, false, value === chosen)));
  if (!before) fillBoxes();
}

// With the user's edits to this model's request, or else with its example.
function fillBoxes() {
  const lines = card.example.candidates.map((each) => "  " + JSON.stringify(each, null, 1).replace(/(?<=[[{])\n *|\n *(?=[\]}])/g, "").replace(/\n */g, " "));
  const example = { context: JSON.stringify(card.example.context, null, 2), candidates: `[\n${lines.join(",\n\n")}\n]` };
  for (const [id, text] of Object.entries(example)) $(id).value ||= stored(`${card.name} ${id}`) || text;
}

// It keeps the card current, and ranks once a server that could not answer can.
async function follow() {
  try {
    await readCard();
    say("status", "");
    if (isOwed) await rank();
  } catch (error) {
    say("status", error.message);
  }
}

const keepEdits = () => ["context", "candidates"].forEach((id) => card && store(`${card.name} ${id}`, $(id).value));
$("request").addEventListener("submit", (event) => { event.preventDefault(); rank(); });
$("request").addEventListener("input", keepEdits);
$("order").addEventListener("change", () => { store("order", $("order").value); rank(); });
$("explain").addEventListener("change", rank);
$("reset").addEventListener("click", () => {
  $("context").value = $("candidates").value = "";
  keepEdits();
  store("order", "");
  if (card) fillBoxes();
  rank();
});
onKey(follow);
for (;;) {
  if (!document.hidden || !card) await follow();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
