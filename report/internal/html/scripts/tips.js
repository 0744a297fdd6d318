// Shows a chart's figures to the pointer, a finger, the arrow keys and a screen reader.
// A chart has the class "tips", and each of its parts the class "tip" and a title.

const tip = document.querySelector("#tip");
let shownPart = null;

export function showTip(text, box) {
  if (tip.textContent !== text) {
    tip.textContent = text;
  }
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(Math.min(box.left, room), 4) + scrollX}px`;
  tip.style.top = `${box.bottom + 4 + scrollY}px`;
}

export function hideTip() {
  shownPart?.classList.remove("shown");
  shownPart = null;
  tip.textContent = "";
  tip.removeAttribute("style");
}

function showPart(part) {
  shownPart?.classList.remove("shown");
  shownPart = part;
  part.classList.add("shown");
  showTip(part.getAttribute("title") ?? part.textContent, part.getBoundingClientRect());
}

// refreshTip is for after the page has been updated.
export function refreshTip() {
  if (shownPart?.isConnected) {
    showPart(shownPart);
  } else if (shownPart) {
    hideTip();
  }
}

// nearestPart gives the one that is next to the shown part, in a direction across (x) or down (y).
function nearestPart(parts, x, y) {
  const from = shownPart.getBoundingClientRect();
  const distances = parts.map((part) => {
    const to = part.getBoundingClientRect();
    const across = to.left - from.left;
    const down = to.top - from.top;
    const isThatWay = x === 0 ? down * y > 1 : across * x > 0 && Math.abs(down) < 1;
    return isThatWay ? Math.abs(across) + 1000 * Math.abs(down) : Infinity;
  });
  const least = Math.min(...distances);
  return least === Infinity ? null : parts[distances.indexOf(least)];
}

function partForKey(parts, key) {
  const at = parts.indexOf(shownPart);
  const moves = {
    Home: () => parts[0],
    End: () => parts.at(-1),
    ArrowLeft: () => nearestPart(parts, -1, 0) ?? parts[at - 1],
    ArrowRight: () => nearestPart(parts, 1, 0) ?? parts[at + 1],
    ArrowUp: () => nearestPart(parts, 0, -1),
    ArrowDown: () => nearestPart(parts, 0, 1),
  };
  if (at < 0 && key.startsWith("Arrow")) {
    return parts[0];
  }
  return moves[key]?.();
}

function pointAt(event) {
  const parts = [...(event.target.closest(".tips")?.querySelectorAll(".tip") ?? [])];
  const part = parts.find((part) => {
    const box = part.getBoundingClientRect();
    return event.x >= box.left && event.x <= box.right && event.y >= box.top && event.y <= box.bottom;
  });
  if (part) {
    showPart(part);
  } else if (shownPart && !shownPart.closest(".tips:focus-visible")) {
    hideTip();
  }
}

addEventListener("pointermove", pointAt);
addEventListener("pointerdown", pointAt);
addEventListener("focusout", hideTip);
addEventListener("resize", hideTip);
addEventListener("focusin", ({ target }) => {
  const first = target.matches(".tips:focus-visible") && target.querySelector(".tip");
  if (first) {
    showPart(first);
  }
});
addEventListener("keydown", (event) => {
  const part = event.target.matches(".tips") && partForKey([...event.target.querySelectorAll(".tip")], event.key);
  if (part) {
    event.preventDefault();
    showPart(part);
  } else if (event.key === "Escape") {
    hideTip();
  }
});
document.documentElement.classList.add("scripted");
