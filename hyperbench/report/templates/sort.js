// Sorts a table by the column whose heading is pressed: up, then down, then back to the report's own order.
const UNITS = {ms: 0.001, "%": 0.01};
const words = new Intl.Collator("en", {numeric: true});

// The number that a cell starts with, as in "≥ 12 ms", "< 0.001", "-inf", "1,200" or "3 of 10". NaN if there is none.
function numberIn(text) {
  const parts = /^(?:(<|under) |≥ |at least )?(-?(?:inf|\d[\d,]*\.?\d*(?:e[-+]?\d+)?))(?: of ([\d,]+)| ?(ms|%))?(?= |$)/.exec(text);
  if (!parts) return NaN;
  const [value, total] = [parts[2], parts[3] ?? "1"].map(n => Number(n.replaceAll(",", "").replace("inf", "Infinity")));
  return value / total * (UNITS[parts[4]] ?? 1) * (parts[1] ? 1 - 1e-9 : 1);
}

// Whichever the direction, numbers come before words, and empty cells come last.
function keyOf(text) {
  const number = numberIn(text);
  return {text, number, kind: !Number.isNaN(number) ? 0 : text === "" || text === "–" ? 2 : 1};
}

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0], rows = [...body.rows], headings = [...table.tHead.rows[0].cells];
  if (rows.length < 2) continue;
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const order = {null: "ascending", ascending: "descending"}[heading.getAttribute("aria-sort")];
      const sign = order === "ascending" ? 1 : -1;
      const keyed = rows.map(row => ({row, ...keyOf(row.cells[column].textContent)}));
      for (const other of headings) other.removeAttribute("aria-sort");
      if (order) {
        heading.setAttribute("aria-sort", order);
        keyed.sort((a, b) => a.kind - b.kind || sign * (a.kind ? words.compare(a.text, b.text) : a.number - b.number || 0));
      }
      for (const {row} of keyed) body.append(row);
    });
  });
}
