"use strict";
// Draws each `.plan` element from the JSON inside it. Names only ever become text, never markup.

const LEFT = 86, RIGHT = 20, LISTED_STEPS = 200, LANE_HEIGHT = 13;

function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let power = 0;
  while (count >= 1024 && power < units.length - 1) { count /= 1024; power += 1; }
  return `${Number(count.toPrecision(count >= 1000 ? 4 : 3))} ${units[power]}`;
}

function marks(step) {
  return [step.role === "forward" ? "" : step.role, step.inPlace, step.callee && `outlined: ${step.callee}`]
    .filter(Boolean).join(", ");
}

class PlanView {
  constructor(root) {
    Object.assign(this, JSON.parse(root.firstElementChild.textContent));
    root.append(document.getElementById("plan-template").content.cloneNode(true));
    this.find = (selector) => root.querySelector(selector);
    this.canvas = this.find("canvas");
    this.peakAt = this.steps.reduce((best, step, at) => (step.live > this.steps[best].live ? at : best), 0);
    this.peak = this.steps[this.peakAt]?.live ?? 0;
    this.top = this.buffers.reduce((top, buffer) => Math.max(top, buffer.offset + buffer.size), 0);
    this.memoryPanel = { y: 22, height: this.peak ? 120 : 0 };
    this.lanesY = this.peak ? 152 : 6;
    this.bufferPanel = { y: this.lanesY + 3 * LANE_HEIGHT + 28, height: this.top ? 230 : 0 };
    this.height = this.top ? this.bufferPanel.y + 252 : this.lanesY + 3 * LANE_HEIGHT + 22;
    [this.from, this.to, this.current] = [0, this.steps.length, this.peakAt];
    this.showFigures();
    if (this.steps.length) this.listen();
  }

  showFigures() {
    const count = (test) => this.steps.filter(test).length;
    this.find(".figures").textContent = [
      `${this.steps.length} steps in ${this.graphs} ${this.graphs === 1 ? "graph" : "graphs"}`,
      this.peak ? `peak ${bytes(this.peak)} at step ${this.peakAt}` : "the backend shows no buffers",
      `${count((step) => step.role === "recompute")} recomputed`,
      `${count((step) => step.inPlace)} in place or views`,
      `${count((step) => step.callee)} outlined`,
    ].join(" · ");
  }

  listen() {
    const canvas = this.canvas;
    canvas.style.height = `${this.height}px`;
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    canvas.onpointerdown = (event) => {
      this.drag = [event.offsetX, event.offsetX];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (this.drag) { this.drag[1] = event.offsetX; this.draw(); }
      this.describe(this.stepAt(event.offsetX), this.bufferAt(event.offsetX, event.offsetY));
    };
    canvas.onpointerup = () => {
      if (!this.drag) return;
      const [left, right] = this.drag.sort((a, b) => a - b);
      this.drag = null;
      if (right - left < 5) this.pick(this.stepAt(left));
      else this.zoom(this.stepAt(left), this.stepAt(right) + 1);
    };
    canvas.onpointerleave = () => this.describe(this.current);
    canvas.ondblclick = this.find("[data-action=all]").onclick = () => this.zoom(0, this.steps.length);
    canvas.onkeydown = (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (move) this.pick(Math.max(0, Math.min(this.steps.length - 1, this.current + move)));
    };
    this.find("[data-action=peak]").onclick = () => {
      this.current = this.peakAt;
      this.zoom(this.peakAt - 40, this.peakAt + 40);
    };
    this.find("input").oninput = () => this.list();
    this.pick(this.current);
  }

  zoom(from, to) {
    [this.from, this.to] = [Math.max(0, from), Math.min(this.steps.length, to)];
    this.pick(Math.max(this.from, Math.min(this.to - 1, this.current)));
  }

  pick(at) {
    const shift = Math.min(0, at - this.from) + Math.max(0, at + 1 - this.to);
    [this.from, this.to, this.current] = [this.from + shift, this.to + shift, at];
    this.draw();
    this.describe(at);
    this.list();
  }

  get plotWidth() { return this.canvas.clientWidth - LEFT - RIGHT; }
  x(at) { return LEFT + (this.plotWidth * (at - this.from)) / (this.to - this.from); }

  stepAt(x) {
    const at = this.from + Math.floor(((x - LEFT) / this.plotWidth) * (this.to - this.from));
    return Math.max(this.from, Math.min(this.to - 1, at));
  }

  bufferAt(x, y) {
    const at = this.stepAt(x), { y: top, height } = this.bufferPanel;
    const offset = (1 - (y - top) / height) * this.top;
    return this.buffers.find((b) => b.first <= at && at <= b.last && b.offset <= offset && offset < b.offset + b.size);
  }

  describe(at, buffer) {
    const step = this.steps[at];
    this.find(".picked").textContent = [
      [`step ${at}`, step.op, step.name, marks(step), this.peak && `${bytes(step.live)} live`].filter(Boolean).join(" · "),
      step.reads.length && `reads  ${step.reads.join(", ")}`,
      step.writes.length && `writes ${step.writes.join(", ")}`,
      buffer && `buffer ${buffer.name}: ${bytes(buffer.size)}, steps ${buffer.first} to ${buffer.last}, `
        + (buffer.placed ? `at offset ${buffer.offset}` : "allocated by itself"),
      ...step.notes.map((note) => `why    ${note}`),
    ].filter(Boolean).join("\n");
  }

  list() {
    const wanted = this.find("input").value.toLowerCase();
    const text = (step) => [step.op, step.name, marks(step), ...step.notes].join(" ").toLowerCase();
    const matches = [...this.steps.keys()].slice(this.from, this.to)
      .filter((at) => !wanted || text(this.steps[at]).includes(wanted));
    const start = Math.max(0, matches.findLastIndex((at) => at <= this.current) - LISTED_STEPS / 2);
    const rows = matches.slice(start, start + LISTED_STEPS).map((at) => this.row(at));
    this.find("tbody").replaceChildren(...rows);
    this.find(".shown").textContent = `${rows.length} of ${matches.length} steps in view are listed`;
    const box = this.find(".steps"), top = this.find(".current")?.offsetTop ?? 0;
    if (top < box.scrollTop || top > box.scrollTop + box.clientHeight - 20) box.scrollTop = top - 100;
  }

  row(at) {
    const step = this.steps[at], row = document.createElement("tr");
    const cells = [at, step.op, step.name, marks(step), this.peak ? bytes(step.live) : "", step.notes.join("; ")];
    for (const text of cells) row.insertCell().textContent = text;
    row.cells[0].className = row.cells[4].className = "number";
    row.cells[0].style.boxShadow = `inset 4px 0 var(--${step.role})`;
    row.classList.toggle("current", at === this.current);
    row.onclick = () => this.pick(at);
    return row;
  }

  draw() {
    const canvas = this.canvas, style = getComputedStyle(canvas), colours = {};
    if (!canvas.clientWidth) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    const pen = (this.pen = canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    this.use = (name) => (pen.fillStyle = colours[name] ??= style.getPropertyValue(`--${name}`));
    if (this.peak) this.drawMemory();
    this.drawLanes();
    if (this.top) this.drawBuffers();
    const stride = Math.max(1, Math.ceil((this.to - this.from) / 10));
    const round = 10 ** Math.floor(Math.log10(stride)), tick = Math.ceil(stride / round) * round;
    for (let at = Math.ceil(this.from / tick) * tick; at < this.to; at += tick) {
      this.label(at, this.x(at + 0.5), this.height - 6, "center");
    }
    this.label("step", LEFT - 14, this.height - 6, "right");
    this.use("text");
    pen.fillRect(this.x(this.current + 0.5), 18, 1, this.height - 38);
    pen.globalAlpha = 0.12;
    if (this.drag) pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], this.height);
  }

  label(text, x, y, align = "left") {
    this.use("muted");
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  // One rectangle for steps `first` to `last`, clipped to the view, and never thinner than a pixel.
  block(first, last, y, height, colour) {
    const left = Math.floor(this.x(Math.max(first, this.from)));
    const width = Math.floor(this.x(Math.min(last + 1, this.to))) - left;
    this.use(colour);
    this.pen.fillRect(left, y, width > 5 ? width - 1 : Math.max(1, width), height);
  }

  axis(title, { y, height }, most) {
    this.label(title, LEFT, y - 8);
    for (const share of [0, 0.5, 1]) {
      this.label(bytes(Math.round(most * share)), LEFT - 8, y + height * (1 - share) + 3, "right");
      this.use("line");
      this.pen.fillRect(LEFT, y + height * (1 - share), this.plotWidth, 1);
    }
  }

  drawMemory() {
    const { y, height } = this.memoryPanel;
    const most = this.steps.slice(this.from, this.to).reduce((most, step) => Math.max(most, step.live), 1);
    this.axis("Live memory", this.memoryPanel, most);
    for (let at = this.from; at < this.to; at += 1) {
      const tall = (height * this.steps[at].live) / most;
      this.block(at, at, y + height - tall, tall, this.steps[at].role);
    }
  }

  drawLanes() {
    const lanes = {
      recomputed: (step) => step.role === "recompute",
      "in place": (step) => step.inPlace,
      outlined: (step) => step.callee,
    };
    Object.entries(lanes).forEach(([name, test], lane) => {
      const y = this.lanesY + lane * LANE_HEIGHT;
      this.label(name, LEFT - 8, y + 9, "right");
      this.block(this.from, this.to, y, LANE_HEIGHT - 3, "well");
      for (let at = this.from; at < this.to; at += 1) {
        if (test(this.steps[at])) this.block(at, at, y, LANE_HEIGHT - 3, this.steps[at].role);
      }
    });
  }

  drawBuffers() {
    const { y, height } = this.bufferPanel, scale = height / this.top;
    const loose = this.buffers.some((buffer) => !buffer.placed);
    const note = loose ? " (pale ones have no declared offset, and are only stacked)" : "";
    this.axis(`Buffers by offset and lifetime${note}`, this.bufferPanel, this.top);
    for (const buffer of this.buffers) {
      if (buffer.last < this.from || buffer.first >= this.to) continue;
      const tall = buffer.size * scale, top = y + height - buffer.offset * scale - tall;
      this.pen.globalAlpha = buffer.placed ? 0.9 : 0.5;
      this.block(buffer.first, buffer.last, top, tall > 4 ? tall - 1 : Math.max(tall, 0.5), buffer.role);
    }
    this.pen.globalAlpha = 1;
  }
}

// A plan inside a closed section is built only when it is first opened.
for (const root of document.querySelectorAll(".plan")) {
  const section = root.closest("details");
  if (section) section.addEventListener("toggle", () => new PlanView(root), { once: true });
  else new PlanView(root);
}
