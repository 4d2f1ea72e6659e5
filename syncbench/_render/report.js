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
