// Searches, sorts the tables, zooms the flame graph and switches between light and dark.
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
  const sorted = (rows) =>
    Array.from(rows, (row) => row.cells[column])
      .sort((a, b) => isAbsent(a) - isAbsent(b) || (ascending ? compare(a, b) : compare(b, a)) || 0)
      .map((cell) => cell.parentElement);
  const table = heading.closest("table");
  for (const site of sorted(table.querySelectorAll(".site"))) {
    const body = site.parentElement;
    body.append(...sorted(body.querySelectorAll(".label")));
    table.append(body);
  }
}

// Keeps what has every word. A site that has them only in some labels opens to show those.
function search(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  for (const item of document.querySelectorAll("[data-text]")) {
    const name = item.dataset.text.toLowerCase().replace(/ \([\d,]+ labels\)/, "");
    item.classList.toggle("unmatched", !words.every((word) => name.includes(word)));
  }
  document.getElementById("nothing").hidden =
    words.length === 0 || document.querySelector(".sortable [data-text]:not(.unmatched)") !== null;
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
document.getElementById("search").oninput = (event) => search(event.target.value);
document.getElementById("theme").onclick = switchTheme;
