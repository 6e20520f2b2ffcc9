import { element } from "./dom.js";

const byId = (id) => document.getElementById(id);
const session = [];
let model = null;

async function call(path, body) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const answer = await response.json();
  if (response.status === 401) byId("key-field").hidden = false;
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// An answer is drawn only if nothing newer has been asked meanwhile.
function latest(ask, draw) {
  let asked = 0;
  return async () => {
    const number = ++asked;
    try {
      const answer = await ask();
      if (number !== asked) return;
      byId("problem").hidden = true;
      draw(answer);
    } catch (error) {
      if (number === asked) Object.assign(byId("problem"), { hidden: false, textContent: error.message });
    }
  };
}

function list(id, items, click, why = () => "") {
  const rows = items.map((item, place) => {
    const facts = [item.title && item.item_id, ...Object.entries(item.attributes ?? {}).slice(0, 4)
      .filter(([, value]) => value !== null).map(([name, value]) => `${name}: ${value}`)];
    const button = element("button", { onclick: () => click(item, place) }, item.title ?? item.item_id,
      element("small", {}, facts.filter(Boolean).join(" · ")), element("small", { className: "why" }, why(item)));
    button.dataset.item = item.item_id;
    return element("li", {}, button);
  });
  byId(id).replaceChildren(...rows);
}

function change(...splice) {
  session.splice(...splice);
  list("session", session, (item, place) => change(place, 1));
  recommend();
}

const add = (item) => change(session.length, 0, item);
const reasons = (item) => item.explanation?.reasons.join(", ") ?? (item.seen ? "viewed earlier" : "");

const search = latest(
  () => call(`v1/items?q=${encodeURIComponent(byId("search").value)}`),
  ({ items }) => {
    byId("nothing").hidden = items.length > 0;
    list("found", items, add);
  },
);

const recommend = latest(
  () => call("v1/recommend", {
    items: session.map((item) => item.item_id),
    k: 12,
    exclude_seen: byId("exclude-seen").checked,
    explain: model?.explains ?? false,
    where: JSON.parse(byId("where").value || "null"),
    user: byId("user").value || null,
  }),
  ({ items, fallback }) => {
    byId("fallback").hidden = !fallback;
    list("next", items, add, reasons);
  },
);

const history = latest(
  () => call(`v1/history?user=${encodeURIComponent(byId("user").value)}`),
  ({ items }) => list("history", items, add),
);

const start = latest(
  () => call("v1/model"),
  (answer) => {
    model = answer;
    const items = model.training.items.toLocaleString("en");
    const mute = model.explains ? "" : " · this model gives no reasons; auto does";
    byId("model").textContent = `${model.model} · ${items} items · version ${model.model_version}${mute}`;
    byId("where-field").hidden = !model.catalogue_columns.length;
    byId("user-field").hidden = !model.shows_users;
    search();
    recommend();
  },
);

byId("search").oninput = search;
byId("key").onchange = start;
byId("clear").onclick = () => change(0);
byId("exclude-seen").onchange = byId("where").onchange = recommend;
byId("user").onchange = () => [history(), recommend()];
start();
