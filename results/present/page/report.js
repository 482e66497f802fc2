// The page: verdicts and findings, then the curves of all runs together, then each run's details.
// The page of a batch has only the runs' points.

const data = JSON.parse(document.getElementById("data").textContent);
const runs = data.points ? [] : data;
const several = runs.length > 1;

const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const joined = (...parts) => parts.filter((part) => part).join(", ");
const runName = (run) => `run ${run.run}${run.tag ? ` (${run.tag})` : ""}`;
const within = (run, name) => (several ? `${runName(run)}: ${name}` : name);
const pairName = ({ variant, against }) => `${variant} against ${against}`;
const hasValues = (slices) => slices.some((value) => value !== null);
const note = (text) => html("p", { class: "faint" }, text);
const section = (title, about, content) =>
  html("section", {}, html("h2", {}, title), about && note(about), content);

function finding({ severity, class: kind, variant, step, message, sources }) {
  const what = `${severity === "error" ? "" : `${severity}: `}${kind}${variant ? ` in ${variant}` : ""}`;
  const when = step === 0 ? "before the first step" : step && `step ${step}`;
  return html("div", { class: `finding ${severity}` },
    html("b", {}, joined(what, when)), html("pre", {}, message),
    sources.map(({ place, line }) =>
      html("pre", { class: "source" }, html("span", { class: "faint" }, `${place}  `), line)));
}

function verdict(run) {
  const shown = several ? 1 : 3, rest = run.findings.slice(shown);
  return html("header", {},
    html("h1", {}, html("span", { class: run.verdict }, run.verdict.toUpperCase()),
      ` ${run.scenario}`, run.conclusion && `: ${run.conclusion}`),
    note(joined(runName(run), count(run.options.ranks, "rank"), run.options.dtype,
      run.steps && count(run.steps, "step"), `${run.seconds.toFixed(2)} s`,
      run.digest && `digest ${run.digest}`)),
    html("pre", {}, run.command),
    run.note && html("p", {}, run.note),
    run.coverage.trim().split("\n").map((line) => html("p", {}, line)),
    run.findings.slice(0, shown).map(finding),
    rest.length && html("details", {},
      html("summary", {}, count(rest.length, "more finding")), rest.map(finding)));
}

function chart(title, about, curves, unit, scale) {
  const sliced = curves.some((curve) => curve.axis.width > 1);
  return curves.length && section(title,
    `${about}${sliced ? ` A point stands for several ${unit}s, and shows their extremes.` : ""}`,
    lineChart(curves, unit, scale));
}

function overSteps() {
  const losses = runs.flatMap((run) => run.loss_curves
    .filter((curve) => runs.length <= 4 || curve.name === run.under_test.variant)
    .map((curve) => ({ ...curve, name: within(run, curve.name), axis: run.step_axis })));
  const errors = (measure) => runs.flatMap((run) => run.error_maps
    .slice(0, runs.length <= 4 ? undefined : 1)
    .filter((map) => hasValues(map[measure]))
    .map((map) => ({ high: map[measure], name: within(run, pairName(map)), axis: run.step_axis })));
  const sparse = runs.some((run) => (run.options["check-every"] ?? 1) !== 1)
    ? " A point also covers the scalars since the check before it." : "";
  return html("div", { class: "columns" },
    chart("Loss", "The recorded loss of each variant.", losses, "step", "linear"),
    chart("Share of the bound", `The most that any tensor used; above 1, it fails.${sparse}`,
      errors("share"), "step", "share"),
    chart("Error", `The largest relative L2 error of any tensor.${sparse}`, errors("high"), "step", "log"));
}

// A pair that no bound judges, such as the reference against its own f64 twin, is folded away.
function errorMap(run, map, index) {
  const { tensors, rows } = map, isJudged = hasValues(map.share);
  const which = rows.length < tensors ? `The worst ${rows.length} of ${tensors} tensors` : "Tensors";
  const title = `${isJudged ? "Share of the bound" : "Relative L2 error"} by tensor and step: ${pairName(map)}`;
  const about = `${which}, in the order of recording.${
    rows.every((row) => row.judged) ? "" : " Pale rows are the outputs of modules, which cannot fail a run."}`;
  const drawn = heatMap(rows, run.step_axis, isJudged ? "share" : "high");
  return isJudged || index === 0
    ? section(title, about, drawn)
    : html("details", {}, html("summary", {}, title), note(about), drawn);
}

// As in the terminal, a column whose name ends in _bytes is shown in KiB and so on.
function table(title, rows) {
  const keys = Object.keys(rows[0] ?? {}).filter((key) => rows.some((row) => row[key] !== null));
  const cell = (key, value) => (key.endsWith("_bytes") && value !== null ? bytes(value) : number(value));
  return rows.length && section(title, "", html("div", { class: "wide" }, html("table", {},
    html("tr", {}, keys.map((key) => html("th", {}, key.replace("_bytes", "").replaceAll("_", " ")))),
    rows.map((row) => html("tr", {}, keys.map((key) => html("td", {}, cell(key, row[key]))))))));
}

function details(run) {
  const byRank = (curves) => curves.map((curve) => ({ ...curve, axis: run.rank_axis }));
  const { variant } = run.under_test;
  return [
    run.error_maps.map((map, index) => errorMap(run, map, index)),
    html("div", { class: "columns" },
      chart("Memory by rank", `Peaks in ${variant}; the kinds peak at different times.`,
        byRank(run.memory_curves), "rank", "bytes"),
      chart("Traffic by rank", `Bytes sent in ${variant} over the whole run.`,
        byRank(run.traffic_curves), "rank", "bytes")),
    table("Wrong tensors", run.wrong_tensors ?? []),
    table("Worst tensors", run.worst_errors),
    table("Peak memory of a rank", run.memory),
    table("Traffic of the busiest rank", run.traffic),
    section("Origin", joined(run.started_at, `ranksim ${run.version} (build ${run.build})`,
      run.blas, run.cpu, run.uuid)),
  ];
}

function pageOfRuns() {
  document.title = `ranksim: ${several ? count(runs.length, "run") : `${runs[0].scenario}, ${runName(runs[0])}`}`;
  const areAlike = runs.every(({ scenario, mode }) => scenario === runs[0].scenario && mode === runs[0].mode);
  return [
    runs.map(verdict),
    overSteps(),
    areAlike && byOption(runs.map((run) => run.point)),
    several
      ? runs.map((run) => html("details", {}, html("summary", {}, `Details of ${runName(run)}`), details(run)))
      : details(runs[0]),
  ];
}

function pageOfBatch(points) {
  const { scenario, mode, tag } = points[0], having = (verdict) => points.filter((p) => p.verdict === verdict).length;
  const verdicts = ["fail", "error", "interrupted", "incomplete", "pass"].filter(having); // the gravest first
  document.title = `ranksim: ${scenario}, ${count(points.length, "run")}`;
  return [
    html("header", {},
      html("h1", {}, html("span", { class: verdicts[0] }, verdicts[0].toUpperCase()), ` ${scenario}${tag ? ` (${tag})` : ""}`),
      note(`${count(points.length, "run")} of ranksim ${mode}: ${joined(...verdicts.map((v) => `${having(v)} ${v}`))}`)),
    byOption(points),
    tableOfPoints(points),
  ];
}

fill(document.querySelector("main"), {}, data.points ? pageOfBatch(data.points) : pageOfRuns());
