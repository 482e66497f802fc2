"""--junit: a test case for each stored run, and one for whatever else decided the exit status."""

import re
from xml.etree import ElementTree

from ..findings import headline
from ..library import EXIT_FINDING, EXIT_INTERRUPTED
from .request import COMMAND, Request
from .world import Reports

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(request: Request, reports: Reports, status: int) -> None:
    suite = ElementTree.Element(
        "testsuite", name=f"{request.program} {'exec' if request.is_exec else 'torchrun'}"
    )

    def add_case(seconds: float, element: str, message: str, text: str) -> None:
        name = request.words[COMMAND] + f" #{len(suite) + 1}" * (len(suite) > 0)
        case = ElementTree.SubElement(
            suite, "testcase", classname=request.argv[0], name=name, time=f"{seconds:.3f}"
        )
        attributes = {"message": message} if element != "system-out" else {}
        ElementTree.SubElement(case, element, attributes).text = text

    for run in reports.runs:
        summary = run["summary"]
        element = {"pass": "system-out", "fail": "failure"}.get(summary["verdict"], "error")
        add_case(
            summary["seconds"] or 0,
            element,
            headline(summary["findings"]) or summary["verdict"],
            run["text"],
        )
    is_explained = any(run["summary"]["verdict"] != "pass" for run in reports.runs)
    if not reports.runs or status > EXIT_FINDING or (status and not is_explained):
        lines = ["interrupted"] if status == EXIT_INTERRUPTED else reports.remarks
        element = {0: "skipped", EXIT_FINDING: "failure"}.get(status, "error")
        add_case(0, element, lines[-1] if lines else f"status {status}", "\n".join(lines))

    suite.set("tests", str(len(suite)))
    for name, element in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
        suite.set(name, str(len(suite.findall(f"*/{element}"))))
    suite.set("time", f"{sum(float(case.attrib['time']) for case in suite):.3f}")
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("?", ElementTree.tostring(root, "unicode"))
    with open(request.options["junit"], "w", encoding="utf-8") as file:
        file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')
