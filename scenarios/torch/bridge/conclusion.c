/* The end of a script's run. --verify must rule its own guesses out before a finding may stand. */
#include <string.h>

#include "json_text.h"
#include "script_rank.h"

static json_t *text_or_null(const char *text)
{
    return text ? rsi_json_text(text) : json_null();
}

static json_t *findings_json(const rsi_outcome *outcome)
{
    json_t *list = json_array();
    for (const rsi_finding *f = outcome->findings; f < outcome->findings + outcome->finding_count;
         f++)
        json_array_append_new(
            list, json_pack("{ss ss so so so sI}", "kind", f->class, "severity",
                            rsi_severity_name(f->severity), "message", text_or_null(f->message),
                            "variant", text_or_null(f->variant), "tensor", text_or_null(f->tensor),
                            "step", (json_int_t)f->step));
    return list;
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static rsi_finding finding_from(const json_t *given)
{
    const json_t *step = json_object_get(given, "step");
    rsi_finding finding = {.class = text_in(given, "kind"),
                           .message = text_in(given, "message"),
                           .variant = text_in(given, "variant"),
                           .tensor = text_in(given, "tensor"),
                           .sources = text_in(given, "sources"),
                           .step = json_is_integer(step) ? json_integer_value(step) : -1};
    for (rsi_severity severity = 0; severity < RSI_SEVERITIES; severity++)
        if (strcmp(rsi_severity_name(severity), text_in(given, "severity")) == 0)
            finding.severity = severity;
    return finding;
}

void rsi_conclude_script(void *arg, rsi_outcome *outcome)
{
    rsi_script_run *script = arg;
    rsi_remarks_report(&script->remarks, outcome);
    script->conclusion = rsi_ask_launcher(
        script, json_pack("{ss so}", "ask", "conclude", "findings", findings_json(outcome)));
    if (!script->conclusion || json_object_get(script->conclusion, "status")) {
        rsi_outcome_drop_findings(outcome);
        rsi_outcome_add(
            outcome,
            &(rsi_finding){"undecided", "undecided: ranksim's Python side failed", .step = -1});
        return;
    }
    const json_t *others = json_object_get(script->conclusion, "findings");
    const char *note = text_in(script->conclusion, "note");
    snprintf(script->note, sizeof script->note, "%s", note ? note : "");
    if (others)
        rsi_outcome_drop_findings(outcome);
    for (size_t i = 0; i < json_array_size(others); i++) {
        rsi_finding finding = finding_from(json_array_get(others, i));
        rsi_outcome_add(outcome, &finding);
    }
}
