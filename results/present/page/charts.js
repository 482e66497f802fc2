// Charts as SVG. An axis is {first, last, width}: steps or ranks, in slices of `width`; or with
// `names`, the values of an option. A slice's value is a number, null for none, or "Infinity" if
// something in it was not finite.

// Strings become text nodes, never markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child));
  return element;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
// The parser knows SVG's namespace, which keeps every address out of the page.
const SVG = Object.assign(html("div", {}), { innerHTML: "<svg/>" }).firstChild.namespaceURI;
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

function number(value, digits = 4) {
  if (typeof value !== "number") return value ?? "";
  const size = Math.abs(value), rounded = Number(value.toPrecision(digits));
  if (Number.isInteger(value) && size < 1e9) return String(value);
  return size < 1e-3 || size >= 1e6 ? rounded.toExponential() : String(rounded);
}

const byteUnit = (value) => Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 5);
function bytes(value) {
  const unit = byteUnit(value);
  return `${number(value / 1024 ** unit, 3)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][unit]}`;
}

const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i);

// About five round values from `low` to `high`, at least `finest` apart.
function ticks(low, high, finest = 0) {
  const rough = Math.max(high / 5 - low / 5, finest, 1e-300);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  return range(Math.ceil(low / gap), Math.floor(high / gap)).map((i) => i * gap);
}

// Each scale gives its ends, its ticks and their names, and how to place a value between the ends.
const scales = {
  linear(least, most) {
    const margin = Math.max(most / 20 - least / 20, Math.abs(most) * 1e-5) || 1;
    const low = least - margin, high = most + margin;
    return { low, high, ticks: ticks(low, high), name: (v) => number(v, 7), place: (v) => v };
  },
  bytes(least, most) {
    const high = most * 1.05 || 1, unit = 1024 ** byteUnit(high);
    const marks = ticks(0, high / unit, 1 / unit).map((tick) => tick * unit);
    return { low: 0, high, ticks: marks, name: bytes, place: (v) => v };
  },
  // Zero has no logarithm, so it gets a line of its own below the smallest power.
  log(least, most, values) {
    const positive = values.filter((v) => v > 0).map(Math.log10);
    const top = positive.length ? Math.floor(Math.max(...positive)) + 1 : 0;
    const floor = positive.length ? Math.floor(Math.min(...positive)) : -1;
    const stride = Math.ceil((top - floor) / 6), low = least > 0 ? floor : floor - stride;
    const powers = range(floor, top).filter((p) => (p - floor) % stride === 0);
    return {
      low, high: top,
      ticks: [...(least > 0 ? [] : [0]), ...(positive.length ? powers.map((p) => 10 ** p) : [])],
      name: (v) => (v ? v.toExponential(0) : "0"),
      place: (v) => (v > 0 ? Math.log10(v) : low),
    };
  },
  share: (least, most, values) => ({ ...scales.log(least, most, [...values, 1]), bound: 1 }),
};

const sliceEnds = ({ first, last, width }, i) =>
  [first + i * width, Math.min(first + (i + 1) * width - 1, last)];

function sliceName(unit, axis, i) {
  if (axis.names) return `${unit}=${axis.names[i]}`;
  const [from, to] = sliceEnds(axis, i);
  return from === to ? `${unit} ${from}` : `${unit}s ${from}-${to}`;
}

// Later curves are dashed, so that one which lies on another hides neither.
const pen = (i) => ({
  fill: "none", stroke: `var(--line${i % 8})`, "stroke-width": 2, "stroke-linejoin": "round",
  "stroke-dasharray": ["none", "6 4", "2 3"][i % 3],
});

function drawCurve(curve, index, unit, x, y, name) {
  const color = pen(index).stroke, upper = [], lower = [], marks = [];
  curve.high.forEach((high, i) => {
    if (high === null) return;
    const [from, to] = sliceEnds(curve.axis, i), at = x((from + to) / 2);
    const tip = (text) => svg("title", {}, `${curve.name}, ${sliceName(unit, curve.axis, i)}: ${text}`);
    if (typeof high !== "number") {
      marks.push(svg("path", { class: "nonfinite", d: `M${at},0l4,8h-8z` }, tip("not finite, or another fault")));
      return;
    }
    const low = curve.low?.[i] ?? high;
    upper.push(`${at},${y(high)}`);
    lower.unshift(`${at},${y(low)}`);
    if (curve.failed?.[i]) marks.push(svg("circle", { class: "failed", cx: at, cy: y(high), r: 6 }));
    marks.push(svg("circle", { cx: at, cy: y(high), r: 3, fill: color, class: "point" },
      tip(low === high ? name(high) : `${name(low)} to ${name(high)}`)));
  });
  if (upper.length > 32) for (const mark of marks) if (mark.matches(".point")) mark.style.opacity = 0;
  return [
    svg("polygon", { points: [...upper, ...lower].join(" "), fill: color, opacity: 0.25 }),
    svg("polyline", { points: upper.join(" "), ...pen(index) }),
    marks,
  ];
}

// `curves` are {name, axis, high} and perhaps `low`, which makes a band, or `failed`, which makes rings.
function lineChart(curves, unit, scaleName) {
  const WIDTH = 520, HEIGHT = 220, LEFT = 70, RIGHT = 500, TOP = 12, BOTTOM = 184;
  const values = curves.flatMap((c) => [...c.high, ...(c.low ?? [])]).filter(Number.isFinite);
  if (!values.length) values.push(0);
  const scale = scales[scaleName](Math.min(...values), Math.max(...values), values);
  const first = Math.min(...curves.map((c) => c.axis.first));
  const last = Math.max(...curves.map((c) => c.axis.last));
  const x = (at) => LEFT + (RIGHT - LEFT) * (last > first ? (at - first) / (last - first) : 0.5);
  const y = (v) => BOTTOM - ((BOTTOM - TOP) * (scale.place(v) - scale.low)) / (scale.high - scale.low);
  const name = scaleName === "bytes" ? bytes : (v) => number(v, 7);
  const { names } = curves[0].axis;
  const places = names ? range(first, last).filter((i) => i % Math.ceil(names.length / 8) === 0) : ticks(first, last, 1);
  return [
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" },
      scale.ticks.map((tick) => [
        svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) }),
        label(LEFT - 8, y(tick) + 4, "end", scale.name(tick)),
      ]),
      scale.bound && svg("line", { class: "bound", x1: LEFT, x2: RIGHT, y1: y(scale.bound), y2: y(scale.bound) }),
      places.map((at) => label(x(at), BOTTOM + 17, "middle", names?.[at] ?? String(at))),
      label((LEFT + RIGHT) / 2, HEIGHT - 4, "middle", unit),
      curves.map((curve, i) => drawCurve(curve, i, unit, x, y, name))),
    html("div", { class: "legend" }, curves.map((curve, i) =>
      html("span", {}, svg("svg", { viewBox: "0 0 26 8" }, svg("path", { d: "M0,4h26", ...pen(i) })),
        curve.name))),
  ];
}

// From dark blue to yellow, with lightness rising all the way.
function heat(share) {
  const stops = [[59, 62, 139], [42, 120, 142], [53, 183, 121], [253, 231, 37]];
  const at = share * (stops.length - 1), i = Math.min(Math.floor(at), stops.length - 2);
  return `rgb(${stops[i].map((from, k) => Math.round(from + (stops[i + 1][k] - from) * (at - i)))})`;
}

// What a map's colour can stand for. Each has one scale for all maps: `powers` of ten, with
// whatever is smaller in the first one's colour.
const measures = {
  share: { powers: [-4, -3, -2, -1, 0], beyond: "beyond the bound" },
  high: { powers: [-16, -12, -8, -4, 0], beyond: "above 1" },
};

// `rows` are {name, judged, high, share}. Only slices in which something was compared get a column.
function heatMap(rows, axis, measure) {
  const WIDTH = 1072, ROW = 15, LONGEST_NAME = 56, bottom = rows.length * ROW;
  const short = (name) => (name.length > LONGEST_NAME ? `...${name.slice(3 - LONGEST_NAME)}` : name);
  const left = 20 + 6.8 * Math.max(...rows.map((row) => short(row.name).length));
  const columns = [...rows[0].high.keys()].filter((i) => rows.some((row) => row.high[i] !== null));
  const cell = (WIDTH - 20 - left) / columns.length;
  const { powers, beyond } = measures[measure];
  const paint = (v) =>
    v === null ? { fill: "transparent", stroke: "var(--rule)" }
    : v === 0 ? { fill: "var(--rule)" }
    : typeof v !== "number" ? { fill: "var(--fault)" }
    : { fill: v > 1 ? "var(--bad)" : heat(Math.max(1 - Math.log10(v) / powers[0], 0)) };
  const value = (row, i) => (typeof row.high[i] === "number" ? row[measure][i] : row.high[i]);
  const tip = (row, i) => `${row.name}, ${sliceName("step", axis, i)}: ${
    typeof row.share[i] !== "number" ? "" : `${number(row.share[i])} of the bound, `}relative error ${number(row.high[i])}`;
  const swatch = (v, text) => html("span", {},
    svg("svg", { viewBox: "0 0 26 10" }, svg("rect", { width: 26, height: 10, ...paint(v) })), text);
  const every = Math.ceil(columns.length / 10);
  return [
    html("div", { class: "wide" },
      svg("svg", { viewBox: `0 0 ${WIDTH} ${bottom + 22}`, role: "img", "shape-rendering": "crispEdges" },
        rows.map((row, r) => svg("g", { opacity: row.judged ? 1 : 0.45 },
          label(left - 8, r * ROW + 11, "end", short(row.name)),
          columns.map((i, c) => row.high[i] !== null &&
            svg("rect", { x: left + c * cell, y: r * ROW, width: cell, height: ROW - 1, ...paint(value(row, i)) },
              svg("title", {}, tip(row, i)))))),
        label(left - 24, bottom + 15, "end", "step"),
        columns.map((i, c) => c % every === 0 &&
          label(left + (c + 0.5) * cell, bottom + 15, "middle", String(sliceEnds(axis, i)[0]))))),
    html("div", { class: "legend" }, swatch(0, "0"),
      powers.map((p, i) => swatch(10 ** p, `${i ? "" : "up to "}${p ? `1e${p}` : 1}`)),
      swatch(2, beyond), swatch("Infinity", "a fault, such as NaN or drift"), measure === "share" && swatch(null, "no bound")),
  ];
}
