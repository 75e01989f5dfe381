// Sorts and filters tables, and draws flame graphs. Data only ever becomes text nodes.
"use strict";

const all = (root, selector) => [...root.querySelectorAll(selector)];
const SIZES = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, KB: 1e3, MB: 1e6, GB: 1e9 };

function amount(text) {
  if (text === "\u221e") return Number.MAX_VALUE;
  const [, number, unit] = text.replaceAll(",", "").match(/^([-+]?[\d.]+(?:e[-+]\d+)?) ?(\w*)/) ?? [];
  return number * (SIZES[unit] ?? 1);
}

function tools(root) {
  const bar = root.querySelector(".tools");
  root.hidden = bar.hidden = false;
  return bar.children;
}

function ledger(root) {
  const [filter, toggle, status] = tools(root);
  const table = root.querySelector("table"), rows = [...table.tBodies], heads = all(table.tHead, "th");
  const total = rows.filter((row) => row.className !== "short").length;
  let whole = false;

  function show() {
    const wanted = filter.value.trim().toLowerCase();
    for (const row of rows) {
      // A row's full name is in the first paragraph that it opens to.
      const text = [...row.rows[0].cells, ...all(row, "p").slice(0, 1)].map((one) => one.textContent);
      row.hidden = row.className === (whole || wanted ? "short" : "long") || !text.join(" ").toLowerCase().includes(wanted);
    }
    toggle.hidden = wanted || !table.querySelector(".long");
    toggle.textContent = whole ? "Show the largest" : `Show all ${total} rows`;
    status.value = wanted && `${rows.filter((row) => !row.hidden).length} of ${total} rows`;
  }

  function sort(head) {
    const numeric = head.style.textAlign === "right";
    const down = head.ariaSort ? head.ariaSort === "ascending" : numeric;
    heads.forEach((one) => (one.ariaSort = one === head ? (down ? "descending" : "ascending") : null));
    const text = (row) => row.rows[0].cells[head.cellIndex].textContent;
    const blank = (row) => (numeric ? isNaN(amount(text(row))) : !text(row));
    const order = (a, b) => (numeric ? amount(a) - amount(b) : a.localeCompare(b, "en", { numeric: true }));
    table.append(...[...rows].sort((a, b) => blank(a) - blank(b) || (down ? -1 : 1) * order(text(a), text(b))));
  }

  for (const head of heads.filter((one) => one.textContent)) {
    const button = document.createElement("button");
    button.append(...head.childNodes);
    button.onclick = () => sort(head);
    head.append(button);
  }
  toggle.onclick = () => { whole = !whole; show(); };
  filter.oninput = show;
  show();
}

function flame(root) {
  const [search, reset, status] = tools(root);
  const [frames, reading] = all(root, ".frames, .reading");
  const { names, sides, boxes, unit, decimals } = JSON.parse(root.dataset.tree);
  const latest = []; // at each depth
  const nodes = boxes.map(([depth, a, b, ...own]) => {
    const parent = latest[depth - 1], before = parent?.children.at(-1);
    const left = before ? before.left + before.width : (parent?.left ?? 0);
    const node = { depth, a, b, parent, left, width: a + b, children: [], names: own.map((n) => names[n]) };
    parent?.children.push(node);
    return (latest[depth] = node);
  });
  const line = (node) => (node ? [...line(node.parent), node] : []);
  const number = (value, signDisplay) =>
    value.toLocaleString("en", { signDisplay, minimumFractionDigits: decimals, maximumFractionDigits: decimals });
  const amounts = ({ a, b }) =>
    `${number(b - a, "exceptZero")} ${unit} (${number(a)} in ${sides[0]}, ${number(b)} in ${sides[1]})`;
  const describe = (node) => (reading.textContent = `${amounts(node)}\n${node.names.join(" \u203a ")}`);
  let zoomed, found = [];

  function draw(node) {
    const above = line((zoomed = node).parent), onTheWay = new Set(found.flatMap(line));
    const below = (one) => [one, ...one.children.filter((child) => child.width > node.width / 400).flatMap(below)];
    const shown = [...above, ...below(node)];
    nodes.forEach((one) => (one.box = null));
    frames.replaceChildren(...shown.map((one) => {
      const box = (one.box = document.createElement("button")), full = one.depth <= node.depth;
      const change = (one.b - one.a) / (Math.max(one.a, one.b) || 1);
      const label = box.appendChild(document.createElement("span"));
      label.textContent = (one.match ?? one.names.at(-1)).replace(/^(?:.*\/)?(.*\.py):(.*)/, "$2 ($1)");
      box.className = change > 0 ? "more" : "less";
      box.classList.toggle("found", Boolean(one.match));
      box.classList.toggle("dim", search.value.trim() ? !one.match && !onTheWay.has(one) : one.depth < node.depth);
      box.tabIndex = one === node ? 0 : -1;
      box.style.cssText = `--row: ${one.depth}; --strength: ${Math.min(Math.abs(change), 1)};
        left: ${full ? 0 : (100 * (one.left - node.left)) / node.width}%; width: ${full ? 100 : (100 * one.width) / node.width}%`;
      box.onfocus = box.onmousemove = () => describe(one);
      box.onclick = () => zoom(one);
      box.onkeydown = (event) => {
        const row = shown.filter((other) => other.depth === one.depth), at = row.indexOf(one);
        const widest = one.children.filter((child) => child.box).sort((a, b) => b.width - a.width)[0];
        const moves = { ArrowUp: one.parent, ArrowDown: widest, ArrowLeft: row[at - 1], ArrowRight: row[at + 1] };
        if (event.key in moves) event.preventDefault();
        moves[event.key]?.box.focus();
      };
      return box;
    }));
    frames.style.setProperty("--rows", Math.max(...shown.map((one) => one.depth)) + 1);
    frames.scrollTop = node.box.offsetTop - 3 * node.box.offsetHeight;
    describe(node);
  }

  function zoom(node) {
    draw(node);
    node.box.focus({ preventScroll: true });
  }

  search.oninput = () => {
    const wanted = search.value.trim().toLowerCase();
    nodes.forEach((node) => (node.match = node.names.find((name) => wanted && name.toLowerCase().includes(wanted))));
    // A match below another is already counted in it.
    found = nodes.filter((node) => node.match && !line(node.parent).some((above) => above.match));
    const sum = (side) => found.reduce((total, node) => total + node[side], 0);
    status.value = wanted && (found.length ? `${amounts({ a: sum("a"), b: sum("b") })}. Enter goes to the next.` : "No match");
    draw(zoomed);
  };
  search.onkeydown = (event) => {
    found.sort((a, b) => b.width - a.width);
    if (event.key === "Enter" && found.length) draw(found[(found.indexOf(zoomed) + 1) % found.length]);
  };
  reset.onclick = () => { search.value = ""; zoomed = nodes[0]; search.oninput(); };
  frames.onkeydown = (event) => { if (event.key === "Escape") zoom(nodes[0]); };
  draw(nodes[0]);
}

all(document, ".ledger").forEach(ledger);
all(document, ".flame").forEach(flame);
for (const contents of all(document, "nav details")) {
  const beside = matchMedia("(min-width: 70rem)");
  (beside.onchange = contents.lastChild.onclick = () => { contents.open = beside.matches; })();
}
