// The chart of step time: each phase's mean, stacked in front of the slowest step.
// Where only some steps have phases on the GPU's clock, the mean of all lies between the two.

const chartHeight = 260;
// A stall is cut off at this many usual steps, so that it does not flatten the rest. A triangle marks it.
const tallest = 4;
const leastDragPixels = 6;

// colourOf reads the style sheet, so that the canvas follows the theme.
function colourOf(name) {
  const probe = document.body.appendChild(swatch(name));
  const colour = getComputedStyle(probe).backgroundColor;
  probe.remove();
  return colour;
}

function topOf(points) {
  const means = points.map((point) => point.mean).sort((a, b) => a - b);
  const room = Math.max(tallest * means[means.length >> 1], 1.2 * means[Math.floor(0.75 * means.length)]);
  return 1.05 * Math.min(Math.max(...points.map((point) => point.max)), room) || 1;
}

// columnsOf gives uPlot a flat top for each point, and nothing between points that do not touch.
// The tallest series comes first, since each is drawn over those before it.
function columnsOf(points, phases) {
  const rows = points.flatMap((point) => {
    const unsampled = point.sampled < point.count ? point.mean : 0;
    const heights = [point.max, unsampled, ...phases.map((_, i) => sum(point.phases.slice(0, phases.length - i)))];
    const floor = heights.map(() => 0);
    return [[point.first, ...floor], [point.first, ...heights], [point.last + 1, ...heights], [point.last + 1, ...floor]];
  });
  return Array.from({ length: phases.length + 3 }, (_, column) => rows.map((row) => row[column]));
}

export class StepChart {
  data = { points: [] };
  // at is the index of the point whose tip is shown.
  at = -1;
  // These are the ends of the axes.
  across = [0, 1];
  top = 1;

  // actions has zoom(from, to), reset() and open(step).
  constructor(box, phases, actions) {
    Object.assign(this, { box, phases, actions });
    const theme = (name) => () => getComputedStyle(box).getPropertyValue(name);
    const axis = { stroke: theme("--faint"), font: "12px system-ui", ticks: { show: false }, gap: 6 };
    const filled = (name) => ({ fill: () => colourOf(name), width: 0, points: { show: false } });
    const wholeNumbers = Array.from({ length: 15 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();
    this.plot = new uPlot(
      {
        width: box.clientWidth,
        height: chartHeight,
        padding: [10, 18, 0, 0],
        legend: { show: false },
        cursor: { show: false },
        scales: { x: { time: false, range: () => this.across }, y: { range: () => [0, this.top] } },
        axes: [
          { ...axis, size: 28, space: 80, grid: { show: false }, incrs: wholeNumbers, values: (_, ticks) => ticks.map(count) },
          { ...axis, size: 64, space: 40, grid: { stroke: theme("--rule"), width: 1 }, values: (_, ticks) => ticks.map(duration) },
        ],
        series: [{}, ...["slowest", "unsampled", ...phases.toReversed()].map(filled)],
        hooks: { draw: [() => this.drawMarks()] },
      },
      columnsOf([], phases),
      box,
    );
    new ResizeObserver(() => this.plot.setSize({ width: box.clientWidth, height: chartHeight })).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot.redraw(true, true));
    this.listen();
  }

  draw(data, from, to) {
    const step = this.data.points[this.at]?.step;
    this.data = data;
    this.across = [from, to + 1];
    this.top = data.points.length > 0 ? topOf(data.points) : 1;
    this.plot.batch(() => this.plot.setData(columnsOf(data.points, this.phases)));
    // A live update, or zooming by key, leaves the tip on its step.
    if (step !== undefined && this.dragFrom === undefined) {
      this.point(this.indexOf(step));
    }
  }

  // markStep shows which step is open, if any.
  markStep(step) {
    this.marked = step;
    this.plot.redraw(false);
  }

  drawMarks() {
    const { ctx, bbox } = this.plot;
    const size = 5 * devicePixelRatio;
    const middle = (first, last) => this.plot.valToPos((first + last + 1) / 2, "x", true);
    ctx.save();
    ctx.fillStyle = colourOf("troubled");
    for (const point of this.data.points.filter((point) => point.max > this.top)) {
      ctx.fill(new Path2D(`M${middle(point.first, point.last)} ${bbox.top - 1.6 * size}l${size} ${1.6 * size}h${-2 * size}z`));
    }
    if (this.marked >= this.across[0] && this.marked < this.across[1]) {
      ctx.fillStyle = getComputedStyle(this.box).color;
      ctx.fillRect(middle(this.marked, this.marked), bbox.top, devicePixelRatio, bbox.height);
    }
    ctx.restore();
  }

  indexOf(step) {
    const distances = this.data.points.map((point) => Math.max(point.first - Math.floor(step), Math.floor(step) - point.last, 0));
    return distances.indexOf(Math.min(...distances));
  }

  highlight(left, right) {
    const { clientWidth, clientHeight } = this.plot.over;
    const from = Math.max(Math.min(left, right), 0);
    const width = Math.min(Math.max(left, right), clientWidth) - from;
    this.plot.setSelect({ left: from, width, top: 0, height: clientHeight }, false);
  }

  point(index) {
    const wasShown = this.at >= 0;
    this.at = index;
    const point = this.data.points[index];
    if (!point) {
      this.highlight(0, 0);
      // Otherwise the tip is another chart's.
      if (wasShown) {
        hideTip();
      }
      return;
    }
    const [left, right] = [point.first, point.last + 1].map((step) => this.plot.valToPos(step, "x"));
    this.highlight(left, Math.max(right, left + 1));
    const lines = [
      `${stepsNamed(point.first, point.last)}: mean ${duration(point.mean)}, quickest ${duration(point.min)}`,
      `slowest: step ${count(point.step)}, ${this.data.processes[point.process]}, ${duration(point.max)}`,
      this.phases.flatMap((name, i) => (point.phases[i] > 0 ? `${name} ${duration(point.phases[i])}` : [])).join(", "),
      point.sampled < point.count && `${count(point.sampled)} of ${counted(point.count, "step")} had phases on the GPU's clock`,
    ];
    showTip(lines.filter(Boolean).join("\n"), { left: this.plot.over.getBoundingClientRect().left + left, bottom: this.box.getBoundingClientRect().bottom });
  }

  // uPlot's own dragging knows only the mouse.
  listen() {
    const { box } = this;
    const pixelOf = (event) => event.x - this.plot.over.getBoundingClientRect().left;
    const stepAt = (pixel) => Math.min(Math.max(this.plot.posToVal(pixel, "x"), this.across[0]), this.across[1] - 0.5);
    const isDrag = (event) => Math.abs(pixelOf(event) - this.dragFrom) >= leastDragPixels;
    box.addEventListener("pointerdown", (event) => {
      if (event.button === 0) {
        this.dragFrom = pixelOf(event);
        box.setPointerCapture(event.pointerId);
      }
    });
    box.addEventListener("pointermove", (event) => {
      if (isDrag(event)) {
        this.point(-1);
        this.highlight(this.dragFrom, pixelOf(event));
      } else {
        this.point(this.indexOf(stepAt(pixelOf(event))));
      }
    });
    box.addEventListener("pointerup", (event) => {
      const steps = [this.dragFrom, pixelOf(event)].map((pixel) => Math.floor(stepAt(pixel)));
      const point = this.data.points[this.indexOf(stepAt(pixelOf(event)))];
      if (isDrag(event)) {
        this.point(-1);
        this.actions.zoom(Math.min(...steps), Math.max(...steps));
      } else if (point && this.dragFrom !== undefined) {
        this.actions.open(point.step);
      }
      this.dragFrom = undefined;
    });
    for (const type of ["pointerleave", "pointercancel", "blur"]) {
      box.addEventListener(type, () => {
        this.dragFrom = undefined;
        this.point(-1);
      });
    }
    box.addEventListener("focus", () => box.matches(":focus-visible") && this.point(0));
    box.addEventListener("keydown", (event) => this.press(event));
  }

  press(event) {
    const { points } = this.data;
    const point = points[Math.max(this.at, 0)];
    const span = this.across[1] - this.across[0];
    const around = (half) => this.actions.zoom(point.step - Math.floor(half), point.step + Math.floor(half));
    const action = {
      ArrowLeft: () => this.point(Math.max(this.at - 1, 0)),
      ArrowRight: () => this.point(Math.min(this.at + 1, points.length - 1)),
      Home: () => this.point(0),
      End: () => this.point(points.length - 1),
      Enter: () => this.actions.open(point.step),
      "+": () => around(span / 8),
      "-": () => around(2 * span),
      Escape: () => this.actions.reset(),
    }[event.key];
    if (action && point && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      action();
    }
  }
}
