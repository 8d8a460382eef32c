// The page is whole without this script. It adds the dark theme, moving about the grids, and finding a rank.
// What comes from the job is only ever assigned to textContent.
"use strict";

const MOST_RANKS_WITHOUT_MAP = 16;
const repaints = [];

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function setUpTheme() {
  const setDark = (isDark) => {
    document.documentElement.classList.toggle("dark", isDark);
    repaints.forEach((repaint) => repaint());
  };
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", () => setDark(preference.matches));
  setDark(preference.matches);
  const button = document.getElementById("theme");
  button.hidden = false;
  button.addEventListener("click", () => setDark(!document.documentElement.classList.contains("dark")));
}

// The grid is one stop for Tab, and the arrow keys move within it. Returns a function that selects a row.
function setUpCursor(table, readout) {
  const rows = [...table.tBodies[0].rows];
  let current = table.querySelector("td.odd, td.unfinished, td.failed") ?? rows[0].lastElementChild;
  let column = current.cellIndex;
  const describe = (cell) => (readout.textContent = `${cell.parentElement.cells[0].title}: ${cell.title}`);
  const select = (cell) => {
    current.removeAttribute("tabindex");
    current = cell;
    cell.tabIndex = 0;
    describe(cell);
  };
  const goTo = (row) => {
    select(row.cells[Math.min(column, row.cells.length - 1)]);
    current.focus();
  };
  select(current);

  table.addEventListener("keydown", (event) => {
    const steps = {
      ArrowLeft: [0, -1],
      ArrowRight: [0, 1],
      ArrowUp: [-1, 0],
      ArrowDown: [1, 0],
      Home: [0, -Infinity],
      End: [0, Infinity],
      PageUp: [-Infinity, 0],
      PageDown: [Infinity, 0],
    }[event.key];
    if (!steps || event.altKey) return;
    event.preventDefault();
    const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
    column = clamp(column + steps[1], 1, table.tHead.rows[0].cells.length - 1);
    goTo(rows[clamp(rows.indexOf(current.parentElement) + steps[0], 0, rows.length - 1)]);
  });
  table.addEventListener("click", ({ target }) => {
    if (!target.matches("td")) return;
    column = target.cellIndex;
    goTo(target.parentElement);
  });
  table.addEventListener("mouseover", ({ target }) => describe(target.matches("td") ? target : current));
  table.addEventListener("mouseleave", () => describe(current));
  return goTo;
}

function rowsByRank(table) {
  const rows = new Map();
  for (const row of table.tBodies[0].rows) {
    for (const run of row.dataset.ranks.split(",")) {
      const [first, last = first] = run.split("-").map(Number);
      for (let rank = first; rank <= last; ++rank) rows.set(rank, row);
    }
  }
  return rows;
}

// One square for each member, in the colour of its row, so that a pattern among thousands can be seen.
function makeRankMap(rows, onChoice) {
  const ranks = [...rows.keys()].sort((one, other) => one - other);
  const side = ranks.length <= 512 ? 16 : ranks.length <= 4096 ? 8 : ranks.length <= 16384 ? 4 : 2;
  const across = Math.min(1024 / side, ranks.length);
  const margin = 8;
  const canvas = element("canvas", {
    className: "rank-map",
    width: across * side + 2 * margin,
    height: Math.ceil(ranks.length / across) * side + 2 * margin,
  });
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", "The group's ranks, with the odd ones ringed");

  repaints.push(() => {
    const style = getComputedStyle(document.documentElement);
    const [bad, unread, ...hues] = ["bad", "panel", "hue1", "hue2", "hue3", "hue4"].map((name) =>
      style.getPropertyValue(`--${name}`),
    );
    const pen = canvas.getContext("2d");
    const corner = (index) => [margin + (index % across) * side, margin + Math.floor(index / across) * side];
    pen.clearRect(0, 0, canvas.width, canvas.height);
    const odd = [];
    ranks.forEach((rank, index) => {
      const { className, sectionRowIndex } = rows.get(rank);
      if (className === "culprit") odd.push(corner(index));
      pen.fillStyle = { culprit: bad, unread }[className] ?? hues[sectionRowIndex % hues.length];
      pen.fillRect(...corner(index), side - 1, side - 1);
    });
    pen.strokeStyle = bad;
    pen.lineWidth = 2;
    for (const [x, y] of odd.length <= 64 ? odd : []) pen.strokeRect(x - 4, y - 4, side + 7, side + 7);
  });

  const rankAt = (event) => {
    const scale = canvas.width / canvas.clientWidth;
    const [x, y] = [event.offsetX, event.offsetY].map((offset) => Math.floor((offset * scale - margin) / side));
    return x >= 0 && x < across ? ranks[y * across + x] : undefined;
  };
  canvas.addEventListener("mousemove", (event) => (canvas.title = rankAt(event) >= 0 ? `rank ${rankAt(event)}` : ""));
  canvas.addEventListener("click", (event) => rankAt(event) >= 0 && onChoice(rankAt(event)));
  return canvas;
}

function setUpGroup(group) {
  const table = group.querySelector("table");
  const readout = element("p", { className: "readout code" });
  readout.setAttribute("aria-live", "polite");
  table.parentElement.after(readout);
  const goTo = setUpCursor(table, readout);
  const rows = rowsByRank(table);
  if (rows.size <= MOST_RANKS_WITHOUT_MAP) return;

  const input = element("input", { type: "number", min: 0 });
  const find = (rank) => {
    input.value = rank;
    if (rows.has(rank)) return goTo(rows.get(rank));
    readout.textContent = `rank ${rank} is not in this group`;
  };
  input.addEventListener("keydown", ({ key }) => key === "Enter" && input.value && find(Number(input.value)));
  const label = element("label", { textContent: "Find rank" });
  label.append(input);
  const finder = element("p", { className: "finder" });
  finder.append(label);
  table.parentElement.before(makeRankMap(rows, find), finder);
}

function scrollToOddModule() {
  const row = document.querySelector(".modules .marked") ?? document.querySelector(".modules .differs");
  const frame = row?.closest(".scroll");
  if (row) frame.scrollTop = row.offsetTop - frame.clientHeight / 2;
}

document.querySelectorAll(".group").forEach(setUpGroup);
setUpTheme();
scrollToOddModule();
