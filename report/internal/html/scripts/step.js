// One step, opened: its phases on each rank, one rank's stacks, and its kernels.

const mostRanksShown = 32;
const mostLinesShown = 8;
// In these a rank may be waiting for the others.
const waitingPhases = ["backward", "comm", "gpu_wait"];

const onHost = (timed) => timed;
const onDevice = (timed) => timed.device;
const isSampled = (timed) => timed.device?.phases.some((ns) => ns !== null);

// byLateness puts first the rank that is likeliest to have held the step up.
function byLateness(processes, phases) {
  const times = processes.every(isSampled) ? onDevice : onHost;
  const longest = Math.max(...processes.map((timed) => times(timed).ns));
  const lead = (timed) => sum(times(timed).phases.filter((_, i) => !waitingPhases.includes(phases[i])));
  const isSlow = (timed) => times(timed).ns >= 0.9 * longest;
  return processes.toSorted((a, b) => isSlow(b) - isSlow(a) || lead(b) - lead(a));
}

// phaseTable has a row for each process, on one clock. first gives a row's first cell.
function phaseTable(shown, phases, { title, times, first, hasKernels }) {
  const nsIn = (timed, i) => times(timed)?.phases[i] ?? null;
  const measured = [...phases.keys()].filter((i) => shown.some((timed) => nsIn(timed, i) !== null));
  const longest = Math.max(...shown.map((timed) => times(timed)?.ns ?? 0), 1);
  const row = (timed) => {
    const part = (i) => element("i", { class: phases[i], style: `width: ${(100 * nsIn(timed, i)) / longest}%` });
    return [
      first(timed),
      duration(times(timed)?.ns),
      ...measured.map((i) => duration(nsIn(timed, i))),
      ...(hasKernels ? [duration(timed.gpu)] : []),
      element("div", { class: "bar", "aria-hidden": true }, measured.map(part)),
    ];
  };
  const head = [title, "step", ...measured.map((i) => phases[i]), ...(hasKernels ? ["in kernels"] : []), null];
  return table(head, shown.map(row), "phases");
}

function phasesOfRanks(data, step, phases, chosen, choose) {
  const kept = new Set(byLateness(step.processes, phases).slice(0, mostRanksShown));
  const shown = step.processes.filter((timed) => kept.has(timed));
  const hasKernels = shown.some((timed) => timed.gpu !== undefined);
  const nameOf = (timed) => data.processes[timed.process];
  const button = (timed) =>
    element("button", { id: `process-${timed.process}`, "aria-pressed": timed === chosen, click: () => choose(nameOf(timed)) }, nameOf(timed));
  const hasDevice = shown.some(onDevice);
  const tables = hasDevice
    ? [
        { title: "GPU's clock", times: onDevice, first: button, hasKernels },
        { title: "Host's clock", times: onHost, first: nameOf },
      ]
    : [{ title: "", times: onHost, first: button, hasKernels }];
  const sentences = [
    !hasDevice && "Phases are time on the host.",
    hasDevice && !shown.some(isSampled) && "This step's phases were not timed on the GPU's clock.",
    hasDevice && "The host queues work and runs ahead, so its step may be far shorter, or also wait for earlier ones.",
    hasKernels && "In kernels is the time for which the GPU ran what this step launched.",
  ];
  return [
    ...tables.map((options) => phaseTable(shown, phases, options)),
    shown.length < step.processes.length && note(`Of ${count(step.processes.length)} processes, these ${shown.length} are the likeliest to have held the step up.`),
    note(sentences.filter(Boolean).join(" ")),
  ];
}

// stacksOf gives one thread's lines. A slow step has samples of its own, and the others share theirs.
function stacksOf(data, number, process, areWorkers) {
  const around = (data.stacks ?? []).filter(
    (s) => s.process === process && Boolean(s.workers) === areWorkers && s.first <= number && s.last >= number,
  );
  const stretches = around.some((s) => s.slow) ? around.filter((s) => s.slow) : around;
  if (stretches.length === 0) {
    return [];
  }
  const first = Math.min(...stretches.map((s) => s.first));
  const last = Math.max(...stretches.map((s) => s.last));
  const ns = sum(stretches.map((s) => s.ns));
  const lines = [...Map.groupBy(stretches.flatMap((s) => s.lines), (line) => `${line.outline} ${line.phase}`).values()]
    .map((alike) => ({ ...alike[0], ns: sum(alike.map((line) => line.ns)) }))
    .sort((a, b) => b.ns - a.ns);
  const row = (line) => {
    const [innermost, ...callers] = data.outlines[line.outline];
    const frames = [innermost || "no Python code", callers.length > 0 && element("small", {}, `from ${callers.join(" < ")}`)];
    return [frames, line.phase, `${Math.round((100 * line.ns) / (ns || 1))}%`];
  };
  const samples = counted(sum(stretches.map((s) => s.samples)), "sample");
  return [
    table([areWorkers ? "Its loader's workers" : "Its training thread", "in", "share"], lines.slice(0, mostLinesShown).map(row), "long stacks"),
    note(first === last ? `From ${samples} in this step.` : `From ${samples} in ${stepsNamed(first, last)}. Only a slow step keeps samples of its own.`),
  ];
}

function kernelsOf(step) {
  if (!step.kernels) {
    const wasCaptured = step.processes.some((timed) => timed.captured);
    return note(wasCaptured ? "The profiler ran in this step, and recorded no kernel of it." : "This step was not captured. `gpuprof capture` records the kernels of a running job's next steps.");
  }
  const rows = step.kernels.map((kernel) => [kernel.name, kernel.phase, count(kernel.count), duration(kernel.ns)]);
  const rest = step.otherKernels ? ` ${counted(step.otherKernels, "shorter one")} not shown.` : "";
  return [table(["", "launched in", "count", "on the GPU"], rows, "long kernels"), note(`Means over the ranks that were captured.${rest}`)];
}

// stepDetail shows the stacks of the process that has a name, or else of the likeliest culprit. choose takes another's name.
export function stepDetail(data, number, { phases, isRunning }, name, choose) {
  const step = data.steps[number];
  const chosen = step.processes.find((timed) => data.processes[timed.process] === name) ?? byLateness(step.processes, phases)[0];
  const stacks = [false, true].flatMap((areWorkers) => stacksOf(data, number, chosen.process, areWorkers));
  return [
    phasesOfRanks(data, step, phases, chosen, choose),
    element("h4", {}, `Python stacks of ${data.processes[chosen.process]}`),
    stacks.length > 0 ? stacks : note(`No sample was taken in this step${isRunning ? ", or none has been written: that takes up to a minute" : ""}.`),
    element("h4", {}, "Kernels"),
    kernelsOf(step),
  ].flat();
}
