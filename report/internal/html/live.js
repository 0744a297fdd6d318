// Keeps a served page up to date. The server draws it, and this swaps it in.
const main = document.querySelector("main");
const banner = document.querySelector("#connection");
const firstDelayMs = 500;
const longestDelayMs = 10000;
// The server sends something at least every 5 s.
const silenceMs = 15000;
// A pointer that has lain still for longer is not reading a tooltip.
const pointingMs = 4000;

// The token has become a cookie, and need not stay in the address or the history.
const address = new URL(location.href);
address.searchParams.delete("token");
history.replaceState(null, "", address);

let waiting = null;
let pressed = false;
let movedAt = -Infinity;

// A click, a selection or a tooltip would be lost with the element that it is on.
function inUse() {
  const tip = main.querySelector(".tip:hover, .map b:hover, .flame span:hover");
  const pointing = performance.now() - movedAt < pointingMs && tip !== null;
  return pressed || pointing || !getSelection().isCollapsed;
}

function show() {
  document.body.classList.toggle("held", waiting !== null && inUse());
  if (waiting === null || inUse()) {
    return;
  }
  const checked = [...main.querySelectorAll(":checked")].map((input) => input.id);
  const scrolls = [...main.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  const focused = [...main.querySelectorAll("a, input")].indexOf(document.activeElement);
  const opened = new Map([...main.querySelectorAll("details")].map((graph) => [graph.id, graph.open]));
  main.innerHTML = waiting;
  waiting = null;
  for (const graph of main.querySelectorAll("details")) {
    graph.open = opened.get(graph.id) ?? graph.open;
  }
  for (const input of main.querySelectorAll("input")) {
    input.checked ||= checked.includes(input.id);
  }
  main.querySelectorAll(".scroll").forEach((box, i) => {
    box.scrollLeft = scrolls[i] ?? 0;
  });
  main.querySelectorAll("a, input")[focused]?.focus({ preventScroll: true });
}

function connect(delayMs) {
  const source = new EventSource(`events${address.search}`);
  let nextDelayMs = delayMs;
  let watchdog = setTimeout(retry, silenceMs);

  function retry() {
    source.close();
    clearTimeout(watchdog);
    banner.hidden = false;
    setTimeout(connect, nextDelayMs, Math.min(2 * nextDelayMs, longestDelayMs));
  }

  function heard() {
    banner.hidden = true;
    nextDelayMs = firstDelayMs;
    clearTimeout(watchdog);
    watchdog = setTimeout(retry, silenceMs);
  }

  source.addEventListener("error", retry);
  source.addEventListener("heartbeat", heard);
  source.addEventListener("message", (event) => {
    heard();
    waiting = JSON.parse(event.data).html;
    show();
  });
}

for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
  addEventListener(type, () => {
    pressed = type === "pointerdown";
  });
}
addEventListener("pointermove", () => {
  movedAt = performance.now();
});
setInterval(show, 500);
connect(firstDelayMs);
