// A click on a column's name sorts by it: figures from the largest, text from the first. Unknown figures go last.
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const isFigure = heading.classList.contains("figure");
  const previous = heading.getAttribute("aria-sort");
  const descends = previous ? previous === "ascending" : isFigure;
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, value: Number(cell.dataset.value), text: cell.firstElementChild.textContent };
  });
  keyed.sort((a, b) => {
    const order = isFigure ? a.value - b.value || 0 : collator.compare(a.text, b.text);
    return Number.isNaN(a.value) - Number.isNaN(b.value) || (descends ? -order : order);
  });
  table.tBodies[0].append(...keyed.map(({ row }) => row));
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll("th")) {
  const { rows } = heading.closest("table").tBodies[0];
  const hasKeys = !heading.classList.contains("figure")
    || [...rows].some((row) => "value" in row.cells[heading.cellIndex].dataset);
  if (rows.length < 2 || !heading.textContent || !hasKeys) continue;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}

// A timeline is a wide strip in a window that scrolls, so touch, wheel and scroll bar need no code.
const MOST_ZOOM = 4096;
const TICK_PIXELS = 90;

function drawTicks(timeline) {
  const frame = timeline.querySelector(".window");
  const pixelUs = Number(timeline.dataset.endUs) / frame.scrollWidth;
  const power = 10 ** Math.floor(Math.log10(pixelUs * TICK_PIXELS));
  const stepUs = [1, 2, 5, 10].map((factor) => factor * power).find((us) => us >= pixelUs * TICK_PIXELS);
  const lastUs = (frame.scrollLeft + frame.clientWidth) * pixelUs;
  const [unit, size] = lastUs >= 1e6 ? ["s", 1e6] : lastUs >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  const ticks = [];
  for (let n = Math.floor((frame.scrollLeft * pixelUs) / stepUs); n * stepUs <= lastUs; n++) {
    const tick = document.createElement("span");
    tick.style.left = `${(n * stepUs) / pixelUs}px`;
    tick.textContent = `${Number(((n * stepUs) / size).toPrecision(10))} ${unit}`;
    ticks.push(tick);
  }
  timeline.querySelector(".ticks").replaceChildren(...ticks);
}

// What lies `pixel` from the window's left edge stays there.
function zoom(timeline, factor, pixel) {
  const frame = timeline.querySelector(".window");
  pixel ??= frame.clientWidth / 2;
  const share = (frame.scrollLeft + pixel) / frame.scrollWidth;
  const now = Number(getComputedStyle(timeline).getPropertyValue("--zoom"));
  timeline.style.setProperty("--zoom", Math.min(Math.max(now * factor, 1), MOST_ZOOM));
  frame.scrollLeft = share * frame.scrollWidth - pixel;
  drawTicks(timeline);
}

for (const timeline of document.querySelectorAll(".timeline")) {
  const frame = timeline.querySelector(".window");
  const waits = [...frame.querySelectorAll("a")];
  const pixelOf = (clientX) => clientX - frame.getBoundingClientRect().left;

  // One wait at a time is a tab stop, and the arrow keys choose which.
  waits.forEach((wait, index) => (wait.tabIndex = index ? -1 : 0));
  frame.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const index = waits.indexOf(event.target);
    const factor = { "+": 2, "=": 2, "-": 0.5, 0: 0 }[event.key];
    const next = waits[{ ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: waits.length - 1 }[event.key]];
    if (factor !== undefined) {
      zoom(timeline, factor, index < 0 ? undefined : pixelOf(event.target.getBoundingClientRect().left));
    } else if (next && index >= 0) {
      event.target.tabIndex = -1;
      next.tabIndex = 0;
      next.focus();
    } else return;
    event.preventDefault();
  });
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // a pinch on a touchpad comes as this too
    event.preventDefault();
    zoom(timeline, 2 ** (-event.deltaY / 200), pixelOf(event.clientX));
  }, { passive: false });
  for (const type of ["focusin", "pointerover"]) {
    frame.addEventListener(type, ({ target }) => {
      if (target.title) timeline.querySelector("output").value = target.title;
    });
  }
  for (const button of timeline.querySelectorAll("button")) {
    button.addEventListener("click", () => zoom(timeline, Number(button.dataset.factor)));
  }
  frame.addEventListener("click", ({ target }) => {
    if (target.hash) document.querySelector(`${target.hash} .source`)?.setAttribute("open", "");
  });
  frame.addEventListener("scroll", () => drawTicks(timeline));
  new ResizeObserver(() => drawTicks(timeline)).observe(frame);
}
