// Runs as points, with an option in which they differ on an axis. A point is {run, options, ...figures}.

const FIGURES = [
  ["memory_bytes", "Memory", "The peak of the largest rank.", "bytes"],
  ["sent_bytes", "Bytes sent", "By the busiest rank, over all steps.", "bytes"],
  ["share_of_bound", "Share of the bound", "The most that any check used; above 1, it fails.", "share"],
  ["loss", "Loss", "At the last step.", "linear"],
  ["seconds", "Seconds", "Of the whole run here, with its reference. They are not a cluster's.", "linear"],
];
const MOST_CURVES = 8;

const setting = (point, option) => {
  const value = point.options[option] ?? "unset";
  return value === true ? "on" : value === false ? "off" : String(value);
};
const settings = (point, options) => options.map((option) => `${option}=${setting(point, option)}`).join(" ");

function valuesOf(points, option) {
  const values = [...new Set(points.map((point) => setting(point, option)))];
  return values.sort((a, b) => a - b || a.localeCompare(b, "en", { numeric: true }));
}

// The machine or the other options may decide these three, so they count only if they tell runs apart.
function sweptOptions(points) {
  const all = new Set(points.flatMap((point) => Object.keys(point.options)));
  const kinds = (options) => new Set(points.map((point) => settings(point, options))).size;
  let swept = [...all].filter((option) => kinds([option]) > 1);
  for (const implied of ["jobs", "max-memory", "ranks"]) {
    const rest = swept.filter((option) => option !== implied);
    if (kinds(rest) === kinds(swept)) swept = rest;
  }
  return swept;
}

// A curve for each setting of the other options.
function figureCharts(points, along, others) {
  const names = valuesOf(points, along), axis = { first: 0, last: names.length - 1, width: 1, names };
  const groups = new Map();
  for (const point of points) {
    const name = settings(point, others) || point.scenario;
    if (!groups.has(name)) groups.set(name, names.map(() => null));
    groups.get(name)[names.indexOf(setting(point, along))] = point;
  }
  const curves = (figure) => [...groups].slice(0, MOST_CURVES).map(([name, row]) => ({
    name, axis,
    high: row.map((point) => point?.[figure] ?? null),
    failed: row.map((point) => point && point.verdict !== "pass"),
  })).filter((curve) => curve.high.some((value) => value !== null));
  return [
    groups.size > MOST_CURVES &&
      note(`These are ${MOST_CURVES} of ${groups.size} curves. Fix another option to see the rest.`),
    html("div", { class: "columns" },
      FIGURES.map(([figure, title, about, scale]) => chart(title, about, curves(figure), along, scale))),
  ];
}

function byOption(points) {
  const swept = sweptOptions(points);
  if (!swept.length) return null;
  const charts = html("div", {});
  const menu = (choices) => Object.assign(
    html("select", {}, choices.map((choice) => html("option", {}, choice))), { onchange: draw });
  const onAxis = menu(swept);
  const filters = swept.map((option) => {
    const values = valuesOf(points, option), select = menu(["all", ...values]);
    return { option, values, select, element: html("label", {}, `${option} `, select) };
  });
  function draw() {
    const along = swept[onAxis.selectedIndex], others = filters.filter(({ option }) => option !== along);
    for (const { option, element } of filters) element.hidden = option === along;
    const chosen = points.filter((point) => others.every(({ option, values, select }) =>
      select.selectedIndex === 0 || setting(point, option) === values[select.selectedIndex - 1]));
    charts.replaceChildren();
    fill(charts, {}, [figureCharts(chosen, along, others.map(({ option }) => option))]);
  }
  const sizes = filters.map(({ values }) => values.length + (values.every((v) => !isNaN(v)) ? 0.5 : 0));
  onAxis.selectedIndex = sizes.indexOf(Math.max(...sizes)); // the most values, and rather numbers
  draw();
  return section("By option", "An option's values are evenly spaced. A ring marks a run that did not pass.", [
    html("p", { class: "menus" }, html("label", {}, "On the axis ", onAxis), filters.map(({ element }) => element)),
    charts,
  ]);
}

function tableOfPoints(points) {
  const swept = sweptOptions(points);
  return table("Runs", points.map((point) => ({
    run: point.run,
    ...Object.fromEntries(swept.map((option) => [`--${option}`, setting(point, option)])),
    verdict: point.verdict, finding: point.finding,
    ...Object.fromEntries(FIGURES.map(([figure]) => [figure, point[figure]])),
  })));
}
