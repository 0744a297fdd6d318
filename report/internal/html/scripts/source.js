// Gives the steps to draw: from the server, or else from what a saved page has packed in it.
// Package explore defines their form.

// A chart has at most so many points, so that each is wide enough to point at.
const mostPoints = 256;

function mergePoints(a, b) {
  const slower = b.max > a.max ? b : a;
  const both = a.count + b.count;
  const sampled = a.sampled + b.sampled;
  return {
    ...slower,
    first: a.first,
    last: b.last,
    count: both,
    min: Math.min(a.min, b.min),
    mean: (a.mean * a.count + b.mean * b.count) / both,
    sampled,
    phases: a.phases.map((ns, i) => (ns * a.sampled + b.phases[i] * b.sampled) / (sampled || 1)),
  };
}

// narrowed keeps the points that reach into a range. It widens them by doubling, as the server does,
// so that the slowest step of each is one that a saved page has kept.
function narrowed(data, from, to) {
  const points = data.points.filter((point) => point.last >= from && point.first <= to);
  let width = data.width || 1;
  while (points.length > mostPoints && (points.at(-1).last - points[0].first) / width >= mostPoints) {
    width *= 2;
  }
  const merged = new Map();
  for (const point of points) {
    const place = Math.floor((point.first - data.origin) / width);
    merged.set(place, merged.has(place) ? mergePoints(merged.get(place), point) : point);
  }
  return { ...data, points: [...merged.values()], isThinned: width === data.width && width > 1 };
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// savedSource takes a line for each launch.
export function savedSource(lines, overview) {
  const unpacked = lines.length === 1 && !lines[0] ? [overview] : [];
  async function all(launch) {
    if (!unpacked[launch] && !lines[launch]) {
      throw new Error("this file has room only for the last launches. `gpuprof serve` has them all.");
    }
    unpacked[launch] ??= unpack(lines[launch]);
    return unpacked[launch];
  }
  return {
    range: async ({ launch, from, to }) => narrowed(await all(launch), from, to),
    step: ({ launch }) => all(launch),
    whyNoStep: (data, step) =>
      data.points.some((point) => point.first <= step && step <= point.last)
        ? "This file has no more on that step. To stay small, it keeps only the slowest and the captured steps of a long run. `gpuprof serve` has them all."
        : "There is no such step.",
  };
}

export function servedSource(address) {
  async function ask(query, signal) {
    const url = new URL(address, location.href);
    for (const [key, value] of Object.entries(query)) {
      url.searchParams.set(key, value);
    }
    const response = await fetch(url, { signal });
    if (!response.ok) {
      throw new Error(await response.text());
    }
    return response.json();
  }
  return {
    range: ask,
    step: ask,
    whyNoStep: () => "There is no such step. A running job's steps take up to 10 s to be written.",
  };
}
