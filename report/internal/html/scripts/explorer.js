// Puts the chart that zooms, and its controls, in place of the drawing of step time.
// The chosen range and step are in the address, so that Back and a copied link work.

const mostSlowSteps = 6;
// What was read from a running job's tables is read again so often, if it may have been incomplete.
const askAgainMs = 10000;
const help = "Drag across the chart to zoom, and click to open the slowest step there. Keys: arrows, + and -, Enter, Escape.";

function chosenInAddress() {
  const hash = new URLSearchParams(location.hash.slice(1));
  const number = (key) => (/^\d{1,15}$/.test(hash.get(key)) ? Number(hash.get(key)) : undefined);
  const [from, to] = [number("from"), number("to")];
  return { ...(from <= to && { from, to }), step: number("step"), launch: number("launch") };
}

function numberField(id, label) {
  return element("input", { id, type: "number", min: 0, required: "", inputmode: "numeric", "aria-label": label });
}

function form(submit, ...children) {
  const listener = (event) => {
    event.preventDefault();
    submit();
  };
  return element("form", { submit: listener }, children);
}

class Explorer {
  // Each request cancels the one before it, whose answer would be out of date.
  requests = {};
  askedAt = 0;

  constructor(box) {
    this.read();
    const address = document.querySelector("#course").dataset.source;
    this.source = address ? servedSource(address) : savedSource(document.querySelector("#saved-steps").content.textContent.split("\n"), this.overview.steps);
    this.layOut(box);
    this.chart = new StepChart(this.plot, this.overview.phases, {
      zoom: (from, to) => this.zoom(from, to),
      reset: () => this.choose({ from: undefined, to: undefined }),
      open: (step) => this.choose({ step }),
    });
    addEventListener("popstate", () => this.follow());
    this.follow();
    if (this.chosen.from !== undefined || this.chosen.step !== undefined) {
      box.scrollIntoView();
    }
  }

  read() {
    this.overview = JSON.parse(document.querySelector("#course").dataset.overview);
  }

  // launch is the last, unless the reader has chosen another.
  get launch() {
    const last = this.overview.launches.length - 1;
    return Math.max(Math.min(this.chosen.launch ?? last, last), 0);
  }

  // The overview mixes the launches, so it is of use only where there is one.
  get hasOneLaunch() {
    return this.overview.launches.length < 2;
  }

  get lastStep() {
    const { launches, steps } = this.overview;
    return Math.max(launches[this.launch]?.lastStep ?? 0, this.hasOneLaunch ? steps.points.at(-1).last : 0);
  }

  layOut(box) {
    const [from, to, step] = [numberField("from", "First step"), numberField("to", "Last step"), numberField("open", "Step to open")];
    this.fields = { from, to };
    this.legend = element("span", { class: "legend" });
    this.plot = element("div", { id: "chart", tabindex: 0, role: "application", "aria-label": `Step time over the run. ${help}` });
    this.status = element("p", { id: "shown", class: "note", role: "status" });
    this.choices = element("div", { id: "choices" });
    this.panel = element("div", { id: "step" });
    const change = () => this.choose({ launch: this.launches.selectedIndex, from: undefined, to: undefined, step: undefined });
    this.launches = element("select", { id: "launch", change });
    const whole = element("button", { id: "whole", type: "button", click: () => this.chart.actions.reset() }, "Whole run");
    box.append(
      element("label", {}, "Step numbers start again in each launch of the job: ", this.launches),
      element("figure", {}, element("figcaption", {}, element("h3", {}, "Step time over the run"), this.legend), this.plot, this.status, note(help)),
      element(
        "div",
        { class: "controls" },
        form(() => this.zoom(from.valueAsNumber, to.valueAsNumber), from, "to", to, element("button", { id: "zoom" }, "Zoom"), whole),
        form(() => this.choose({ step: step.valueAsNumber }), step, element("button", {}, "Open step")),
      ),
      this.choices,
      this.panel,
    );
  }

  zoom(a, b) {
    const [from, to] = [Math.min(a, b), Math.max(a, b)].map((step) => Math.min(Math.max(step, 0), this.lastStep));
    this.choose({ from, to });
  }

  choose(change) {
    const entries = Object.entries({ ...this.chosen, ...change }).filter(([, value]) => value !== undefined);
    const address = new URL(location.href);
    address.hash = new URLSearchParams(entries);
    history.pushState(null, "", address);
    this.follow();
  }

  follow() {
    const before = this.chosen;
    this.chosen = chosenInAddress();
    const hasChanged = (...keys) => !before || keys.some((key) => before[key] !== this.chosen[key]);
    this.showLaunches();
    if (hasChanged("launch", "from", "to")) {
      this.showRange(true);
    }
    if (hasChanged("launch", "step")) {
      this.showStep(true);
    }
  }

  // update is for after the server has sent a newer page. A range or a step that was read whole stays still.
  update() {
    const before = this.overview;
    this.read();
    this.showLaunches();
    const isOther = before.run !== this.overview.run || before.launches.length !== this.overview.launches.length;
    const isDue = isOther || before.isRunning !== this.overview.isRunning || (this.overview.isRunning && performance.now() - this.askedAt > askAgainMs);
    const isWhole = this.chosen.from === undefined;
    if (isOther || (isWhole && this.hasOneLaunch) || (isDue && (isWhole || this.chart.data.points.at(-1)?.last !== this.chosen.to))) {
      this.showRange(false);
    }
    if (isDue && this.chosen.step !== undefined && (isOther || !this.panel.querySelector(".stacks"))) {
      this.showStep(false);
    }
  }

  showLaunches() {
    this.launches.parentElement.hidden = this.hasOneLaunch;
    this.overview.launches.forEach(({ name }, i) => {
      this.launches.options[i] ??= new Option();
      this.launches.options[i].text = name;
    });
    this.launches.length = this.overview.launches.length;
    this.launches.selectedIndex = this.launch;
  }

  // ask gives null if a later request has taken its place, or if it failed, which it tells complain.
  async ask(kind, complain, query) {
    this.askedAt = performance.now();
    this.requests[kind]?.abort();
    const request = new AbortController();
    this.requests[kind] = request;
    try {
      const data = await this.source[kind]({ ...query, launch: this.launch }, request.signal);
      await whenNothingIsPressed();
      return request.signal.aborted ? null : data;
    } catch (error) {
      if (!request.signal.aborted) {
        complain(`The steps could not be read: ${error.message}`);
      }
      return null;
    }
  }

  async showRange(isChosenAnew) {
    const isWhole = this.chosen.from === undefined;
    const { points } = this.overview.steps;
    const whole = this.hasOneLaunch ? { from: points[0].first, to: points.at(-1).last } : { from: 0, to: this.lastStep };
    const { from, to } = isWhole ? whole : this.chosen;
    const isOverview = isWhole && this.hasOneLaunch;
    for (const [name, value] of Object.entries({ from, to })) {
      // A live update leaves alone what the reader has typed.
      const field = this.fields[name];
      if (isChosenAnew || (field.value === field.defaultValue && field !== document.activeElement)) {
        field.defaultValue = value;
        field.value = value;
      }
    }
    const say = (text) => {
      this.plot.ariaBusy = false;
      this.status.textContent = text;
    };
    this.requests.range?.abort();
    this.plot.ariaBusy = isChosenAnew;
    const fail = (why) => {
      this.chart.draw({ points: [] }, from, to);
      this.choices.replaceChildren();
      say(why);
    };
    const data = isOverview ? this.overview.steps : await this.ask("range", fail, { from, to });
    if (data) {
      this.chart.draw(data, from, to);
      this.showLegend(data);
      this.showChoices(data);
      this.status.ariaLive = isChosenAnew ? "polite" : "off";
      say(this.describe(data, isOverview, from, to));
    }
  }

  describe(data, isOverview, from, to) {
    const sentences = [
      isOverview ? "The steady steps of the whole run." : `Showing ${stepsNamed(from, to)}.`,
      data.points.length > 0 ? "Phases are means over ranks." : "None of them was found.",
      data.isOnDevice && "Times are on the GPU's clock.",
      data.points.some((point) => point.max > this.chart.top) && "A triangle marks a step too slow to fit.",
      !isOverview && !data.isOnDevice && this.overview.runsAhead && "These are times on the host, so a step that synchronizes also waits for earlier ones' kernels.",
      data.isCoarse && "Zoom in further for finer points.",
      data.isThinned && `This file keeps a point for every ${data.width} steps. \`gpuprof serve\` has each step.`,
      data.problem && `A file could not be read: ${data.problem}`,
    ];
    return sentences.filter(Boolean).join(" ");
  }

  showLegend(data) {
    const phases = this.overview.phases.filter((_, i) => data.points.some((point) => point.phases[i] > 0));
    const key = (colour, label) => element("span", {}, swatch(colour), label);
    const unsampled = data.points.some((point) => point.sampled < point.count) && key("unsampled", "mean step, where not all have phases");
    refill(this.legend, phases.map((name) => key(name, name)), unsampled, key("slowest", "slowest step"));
  }

  showChoices(data) {
    const button = (id, step, label) => element("button", { id: `${id}-${step}`, click: () => this.choose({ step }) }, label);
    const line = (label, buttons) => buttons.length > 0 && element("p", { class: "choices" }, element("span", { class: "note" }, label), buttons);
    // The button that has the focus stays, even if slower steps have come since.
    const focused = this.choices.querySelector(":focus");
    const slowest = data.points
      .toSorted((a, b) => b.max - a.max)
      .slice(0, mostSlowSteps)
      .map((point) => button("slow", point.step, `${count(point.step)}: ${duration(point.max)}`));
    if (focused?.id.startsWith("slow") && !slowest.some((other) => other.id === focused.id)) {
      slowest.push(focused);
    }
    const captured = (this.overview.captured ?? []).map((step) => button("captured", step, count(step)));
    refill(this.choices, line("Slowest steps here", slowest), line("Captured steps", captured));
  }

  async showStep(isChosenAnew) {
    const { step } = this.chosen;
    this.chart.markStep(step);
    if (step === undefined) {
      this.requests.step?.abort();
      if (this.panel.contains(document.activeElement)) {
        this.plot.focus({ preventScroll: true });
      }
      this.panel.replaceChildren();
      return;
    }
    const move = (id, label, to) => element("button", { id, click: () => this.choose({ step: to }) }, label);
    const show = (...content) => {
      const moves = [move("earlier", "Previous", Math.max(step - 1, 0)), move("later", "Next", step + 1), move("close", "Close")];
      refill(this.panel, element("header", {}, element("h3", {}, `Step ${count(step)}`), moves), content.flat());
    };
    const data = await this.ask("step", (why) => show(note(why)), { step });
    const draw = (name) => show(stepDetail(data, step, this.overview, name, draw));
    if (data?.steps?.[step]) {
      draw();
    } else if (data) {
      show(note(data.problem ? `A file could not be read: ${data.problem}` : this.source.whyNoStep(data, step)));
    }
    if (isChosenAnew) {
      this.panel.firstChild?.scrollIntoView({ block: "nearest" });
    }
  }
}

let explorer;

// explore starts the explorer, once the run has steps, or brings it up to date.
export function explore() {
  const box = document.querySelector("#explorer");
  if (box?.hasChildNodes()) {
    explorer.update();
  } else if (box) {
    explorer = new Explorer(box);
  }
}

explore();
