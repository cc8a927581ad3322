// A job's page.

function scaled(number, units) {
  const [size, unit] = units.findLast(([size]) => Math.abs(number) >= size) ?? units[0];
  return `${(number / size).toLocaleString("en", { maximumFractionDigits: size > 1 ? 1 : 0 })} ${unit}`;
}

const bytes = number => scaled(number, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const span = seconds => scaled(seconds, [[1, "s"], [60, "min"], [3600, "h"], [86400, "days"]]);
const rate = rows => `${count(rows)} rows/s`;

function plot(title, samples, field, format, tone = "") {
  const width = Math.max(samples.length - 1, 1);
  const known = samples.map((sample, x) => [x, sample[field]]).filter(([, value]) => value != null);
  const peak = Math.max(...known.map(([, value]) => value), 0);
  const points = known.map(([x, value]) => `${x},${99 - (96 * Math.max(value, 0)) / (peak || 1)}`).join(" ");
  const latest = samples.at(-1)?.[field];
  return card(title, "third",
    html("p", { class: "figure" }, latest == null ? "–" : format(latest)),
    svg("svg", { class: `plot ${tone}`, viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": title },
      known.length > 0 && svg("polygon", { points: `${known[0][0]},100 ${points} ${known.at(-1)[0]},100` }),
      svg("polyline", { points })),
    html("div", { class: "axis" }, html("span", {}, `last ${span(width)}`), html("span", {}, `peak ${format(peak)}`)));
}

function source({ name, bytes_read, bytes_total, clock, down, holds }) {
  const position = bytes_total == null
    ? bytes(bytes_read)
    : [html("progress", { value: bytes_read, max: bytes_total || 1 }), `${bytes(bytes_read)} of ${bytes(bytes_total)}`];
  const note = down ? html("span", { class: "bad" }, "down") : holds ? "holds the watermark" : "";
  return [name, position, clock ?? "–", note];
}

// Lines of JSON make a table. Numbers keep their digits, which a JavaScript number may not.
function results({ results, columns }) {
  if (results.length === 0) return faint("None in this run yet.");
  try {
    const exact = (_, value, parsed) => (typeof value === "number" ? parsed?.source ?? value : value);
    const cell = value => (typeof value === "string" ? value : JSON.stringify(value));
    const rows = results.map(line => JSON.parse(line, exact));
    if (rows.every(row => columns.every(name => Object.hasOwn(row, name)))) {
      return table(columns, rows.map(row => columns.map(name => cell(row[name]))));
    }
  } catch {
    // They are CSV, or cut short.
  }
  return html("pre", {}, results.join("\n"));
}

function progress(job) {
  const { counted, filtered, set_aside } = job.rows;
  const hidden = job.source_count - job.sources.length;
  return [
    plot("Rate", job.samples, "rate", rate),
    plot("Lag behind the wall clock", job.samples, "lag", span),
    plot("Set aside", job.samples, "set_aside", rate, "bad"),
    card("Watermark", "half",
      html("p", { class: "figure" }, job.watermark ?? "–"),
      faint(job.why ?? "No window is waiting.")),
    card("Rows", "half",
      html("p", { class: "figure" }, count(counted + filtered + set_aside)),
      faint(`${count(counted)} counted, ${count(filtered)} filtered out, ${count(set_aside)} set aside`)),
    card("Input", "",
      table(["Name", "Read", "Clock", ""], job.sources.map(source)),
      hidden > 0 && faint(`and ${count(hidden)} more`)),
    card("Latest results", "", results(job)),
  ];
}

show(job => {
  document.title = `${job.name} · Tidemill`;
  const stage = ([place, steps]) => [html("h3", {}, place), html("ol", { class: "steps" }, steps.map(step => html("li", {}, step)))];
  return [
    html("header", {},
      html("h1", {}, job.name),
      html("span", { class: job.lack ? "state bad" : "state", role: "status" }, job.lack ?? job.state),
      job.process && faint(`process ${job.process[0]} of ${job.process[1]}`)),
    ...(job.process?.[0] > 0 ? [] : progress(job)),
    job.notices.length > 0 && card("Notices", "", html("ul", {}, job.notices.map(notice => html("li", {}, notice)))),
    card("Query", "half", html("pre", {}, job.query.trim())),
    card("Plan", "half", job.plan.map(stage)),
  ];
});
