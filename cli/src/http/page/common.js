// Builds both pages. Strings become text nodes and never markup, so a name from the input stays text.

function fill(node, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children.flat(Infinity).filter(child => child != null && child !== false));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (title, width, ...children) => html("section", { class: width }, html("h2", {}, title), children);
const faint = text => html("p", { class: "faint" }, text);
const count = number => Math.round(number).toLocaleString("en");

function table(heads, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map(cell => html(tag, {}, cell)));
  return html("table", {}, row("th", heads), rows.map(cells => row("td", cells)));
}

// Draws the status each second. Only cards that have changed are replaced, so text can be selected.
async function show(draw) {
  const main = document.querySelector("main");
  const status = await fetch(location.origin + location.pathname.replace(/[^/]*$/, "status.json"))
    .then(response => response.json())
    .catch(() => null);
  document.querySelector("#gone").hidden = status != null;
  if (status) {
    const cards = draw(status).filter(Boolean);
    cards.forEach((fresh, at) => {
      const old = main.children[at];
      if (!old) main.append(fresh);
      else if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
    });
    [...main.children].slice(cards.length).forEach(old => old.remove());
  }
  setTimeout(show, 1000, draw);
}
