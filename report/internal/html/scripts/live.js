// Keeps a served page up to date. The server draws it, and this changes only what differs, so the focus stays.
//
// It asks again and again, and holds no stream open, since a browser allows only six connections to a server.

const main = document.querySelector("main");
const banner = document.querySelector("#connection");
const everyMs = 700;
const longestDelayMs = 5000;
const timeoutMs = 30000;

// The address must go on working after a restart, which a cookie does not.
const { token } = document.querySelector("script[data-token]").dataset;
if (token) {
  const address = new URL(location.href);
  address.searchParams.set("token", token);
  history.replaceState(null, "", address);
}

// What the reader has set, or the explorer has drawn, is not the server's to change.
const callbacks = {
  beforeNodeMorphed: (old, next) =>
    !(old.id === "explorer" && next.id === "explorer") && !(old.id === next.id && old.matches?.("input[id], select[id]")),
  beforeAttributeUpdated: (name) => name !== "open",
};

async function whyRefused(response) {
  if (response.status === 401) {
    return "The server no longer takes this page's token. Open the address that `gpuprof serve` printed.";
  }
  return `This page is out of date. The server says: ${await response.text()}`;
}

let version = "";

// refresh gives a reason why the page is out of date, or nothing.
async function refresh() {
  let text;
  try {
    const response = await fetch(location.href, { headers: { "If-None-Match": version }, signal: AbortSignal.timeout(timeoutMs) });
    if (response.status === 304) {
      return "";
    }
    if (!response.ok) {
      return await whyRefused(response);
    }
    text = await response.text();
    version = response.headers.get("ETag");
  } catch (error) {
    const why = error.name === "TimeoutError" ? "is slow to answer" : "cannot be reached";
    return `The server ${why}, so this page is out of date. Trying again.`;
  }
  const next = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  await whenNothingIsPressed();
  Idiomorph.morph(main, [...next.childNodes], { morphStyle: "innerHTML", callbacks });
  refreshTip();
  explore();
  return "";
}

async function keepUp(delayMs) {
  const isHeld = !getSelection().isCollapsed;
  document.body.classList.toggle("held", isHeld);
  try {
    if (!isHeld && !document.hidden) {
      const why = await refresh();
      banner.hidden = !why;
      if (banner.textContent !== why) {
        banner.textContent = why;
      }
    }
  } finally {
    const nextMs = banner.hidden ? everyMs : Math.min(2 * delayMs, longestDelayMs);
    setTimeout(keepUp, nextMs, nextMs);
  }
}

setTimeout(keepUp, everyMs, everyMs);
