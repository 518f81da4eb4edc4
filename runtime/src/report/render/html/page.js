// Sorts the tables, zooms the flame graph and switches between light and dark.
"use strict";

function sortBy(heading) {
  const column = heading.cellIndex;
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : column === 0;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

  const compare = (a, b) =>
    column === 0
      ? a.textContent.localeCompare(b.textContent, undefined, { numeric: true })
      : a.dataset.value - b.dataset.value;
  const isAbsent = (cell) => cell.classList.contains("absent");
  const body = heading.closest("table").tBodies[0];
  const cells = Array.from(body.rows, (row) => row.cells[column]);
  cells.sort((a, b) => isAbsent(a) - isAbsent(b) || (ascending ? compare(a, b) : compare(b, a)) || 0);
  for (const cell of cells) body.append(cell.parentElement);
}

let zoomed = null;

function zoomTo(frame) {
  zoomed = frame === zoomed ? null : frame;
  const read = (element, name) => Number(element.style.getPropertyValue(name));
  const [from, span] = zoomed ? [read(frame, "--left"), read(frame, "--width")] : [0, 1];
  const graph = frame.parentElement;
  graph.style.setProperty("--from", from);
  graph.style.setProperty("--span", span);
  for (const other of graph.children) {
    const [left, width] = [read(other, "--left"), read(other, "--width")];
    const shared = Math.min(left + width, from + span) - Math.max(left, from);
    other.hidden = shared < Math.min(width, span) / 2;
  }
}

function switchTheme() {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

for (const heading of document.querySelectorAll(".sortable th")) heading.onclick = () => sortBy(heading);
for (const frame of document.querySelectorAll(".flame button")) frame.onclick = () => zoomTo(frame);
document.getElementById("theme").onclick = switchTheme;
