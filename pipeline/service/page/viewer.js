// One image, large, beside its nearest taught examples.

import { $, call, element, percent, picture } from "./shared.js";

export async function view(id, name) {
  const found = await call(`/images/${id}`);
  const line = (text, value) => element("li", {}, element("span", {}, text), element("b", {}, value));
  $("large").src = `/images/${id}.jpg?large=true`;
  $("viewer-name").textContent = found.name;
  $("viewer-top").replaceChildren(
    ...(found.taught_as === null ? [] : [line(`Taught as ${found.taught_as}`, "✓")]),
    ...found.top.map((entry) => line(entry.label, percent(entry.probability))),
    line("A new class", percent(found.p_novel)),
  );
  const similar = found.similar.map((one) => element("div", { title: one.name }, picture(one.id, one.name), one.label));
  $("viewer-similar").replaceChildren(...(similar.length ? similar : [element("small", {}, "None yet")]));
  $("viewer-label").value = found.taught_as ?? (found.top[0]?.probability > found.p_novel ? found.top[0].label : "");
  $("viewer-form").onsubmit = (event) => {
    event.preventDefault();
    $("viewer").close();
    name([id], $("viewer-label").value.trim());
  };
  $("viewer").showModal();
}

$("viewer-close").onclick = () => $("viewer").close();
