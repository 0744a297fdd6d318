// What the other scripts share. assets.go joins them all into one module, so none imports another.

// element takes strings as text, so that nothing from a job can become markup.
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      made.addEventListener(name, value);
    } else if (value !== undefined) {
      made.setAttribute(name, value);
    }
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

export function note(text) {
  return element("p", { class: "note" }, text);
}

export function swatch(colour) {
  return element("i", { class: colour });
}

// table is laid out as page.html's own are. A heading of null is for a drawing.
export function table(head, rows, kind) {
  const cell = (tag, content, column) =>
    element(tag, head[column] === null ? { class: "scale" } : { "data-label": head[column] }, content);
  const row = (tag, cells) => element("tr", {}, cells.map((content, column) => cell(tag, content, column)));
  const body = element("tbody", {}, rows.map((cells) => row("td", cells)));
  return element("div", { class: "scroll" }, element("table", { class: kind }, element("thead", {}, row("th", head)), body));
}

// refill replaces what is in a box, and gives the focus back to the control that has the same id.
export function refill(box, ...children) {
  const focused = box.contains(document.activeElement) && document.activeElement.id;
  box.replaceChildren(...children.flat().filter(Boolean));
  if (focused) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

// A click is lost if its control is replaced or moved between the press and the release.
export async function whenNothingIsPressed() {
  while (document.querySelector(":is(a, button, input, label, summary):active")) {
    await new Promise((resume) => setTimeout(resume, 50));
  }
}

export function count(n) {
  return n.toLocaleString("en-US", { maximumFractionDigits: 1 });
}

export function counted(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

export function stepsNamed(first, last) {
  return first === last ? `step ${count(first)}` : `steps ${count(first)} to ${count(last)}`;
}

// duration writes nanoseconds as the report does, up to two minutes.
export function duration(ns) {
  if (ns === null || ns === undefined) {
    return "-";
  }
  if (ns < 1e3) {
    return ns === 0 ? "0" : `${Math.round(ns)} ns`;
  }
  const [unit, size] = [["µs", 1e3], ["ms", 1e6]].find(([, size]) => ns < 999.5 * size) ?? ["s", 1e9];
  return `${ns < 999.5e9 ? (ns / size).toPrecision(3) : count(Math.round(ns / size))} ${unit}`;
}

export function sum(numbers) {
  return numbers.reduce((total, n) => total + n, 0);
}
