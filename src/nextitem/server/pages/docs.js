import { element } from "./dom.js";

const api = await (await fetch("openapi.json")).json();
const nameOf = (schema) => schema.$ref.split("/").pop();
const link = (schema) => element("a", { href: `#${nameOf(schema)}` }, nameOf(schema));
const BOUNDS = { minimum: "from", maximum: "up to", maxItems: "at most", maxLength: "at most", default: "default" };

function typeOf(schema) {
  if (schema.$ref) return [link(schema)];
  const bounds = Object.entries(BOUNDS).filter(([key]) => schema[key] != null)
    .map(([key, words]) => `, ${words} ${JSON.stringify(schema[key])}`);
  if (schema.anyOf) return [...schema.anyOf.flatMap((each) => [" | ", ...typeOf(each)]).slice(1), ...bounds];
  if (schema.items) return ["[", ...typeOf(schema.items), "]", ...bounds];
  if (typeof schema.additionalProperties === "object") return ["{name: ", ...typeOf(schema.additionalProperties), "}"];
  return [schema.type ?? "any", ...bounds];
}

function fields(entries) {
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...cell)));
  return element("table", {}, row("th", ["Field"], ["Type"], ["Meaning"]), ...entries.map(({ name, schema, required }) =>
    row("td", [element("code", {}, name), required ? " (required)" : ""], typeOf(schema), [schema.description ?? ""])));
}

const main = document.querySelector("main");
main.append(element("p", {}, api.info.description));
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    main.append(element("h2", {}, `${method.toUpperCase()} ${path}`), element("p", {}, operation.description));
    const [body, answer] = [operation.requestBody, operation.responses[200]].map((part) =>
      part?.content?.["application/json"]?.schema);
    if (operation.parameters) main.append(fields(operation.parameters));
    if (answer) main.append(element("p", {}, ...(body ? ["Takes ", link(body), ". "] : []), "Gives ", link(answer), "."));
    if (body) {
      const example = JSON.stringify(api.components.schemas[nameOf(body)].examples[0]);
      main.append(element("pre", {}, `curl ${location.origin}${path} --json '${example}'`));
    }
  }
}
for (const [id, { properties, required = [] }] of Object.entries(api.components.schemas)) {
  main.append(element("h2", { id }, id),
    fields(Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }))));
}
