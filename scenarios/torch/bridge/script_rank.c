/* A rank's thread: it has its process started, and serves its requests until it ends. */
#include "script_rank.h"

#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "layer.h"
#include "platform.h"

static json_t *serve_map(rsi_script_rank *self, json_t *request)
{
    json_int_t offset, bytes;
    if (rsi_unpack(self, request, "{sI sI}", "offset", &offset, "bytes", &bytes))
        rsi_link_map(&self->link, self->rank, offset, bytes);
    return NULL;
}

static json_t *serve_end(rsi_script_rank *self, json_t *request)
{
    self->has_ended = true;
    if (!json_is_true(json_object_get(request, "cut_short")))
        return NULL;
    rsi_rank_cut_short(self->rank);
    for (int64_t i = 0; i < self->work_count; i++)
        if (self->works[i])
            rsi_forget_work(self->works[i]);
    return NULL;
}

static rsi_phrase last_line(const char *text)
{
    size_t end = strlen(text);
    while (end > 0 && strchr(" \r\n", text[end - 1]))
        end--;
    size_t begin = end;
    while (begin > 0 && text[begin - 1] != '\n')
        begin--;
    return rsi_format("%s%.*s", end ? "\n  " : "", (int)(end - begin), text + begin);
}

/* With "unexplained", the script has said why only in its output, if at all. */
static json_t *serve_fail(rsi_script_rank *self, json_t *request)
{
    static const char *const statuses[] = {
        [RS_ERR_INVALID] = "invalid",   [RS_ERR_SYSTEM] = "system", [RS_ERR_HANG] = "hang",
        [RS_ERR_MISMATCH] = "mismatch", [RS_ERR_RACE] = "race",     [RS_ERR_CHECK] = "check"};
    const char *name, *message, *details = "";
    int unexplained = false;
    if (!rsi_unpack(self, request, "{ss ss s?s s?b}", "status", &name, "message", &message,
                    "details", &details, "unexplained", &unexplained))
        return NULL;
    rsi_streams_read(&self->link.output);
    const char *said = unexplained && !self->asides ? rsi_hidden_output(&self->link.output) : "";
    rs_status status = (rs_status)rsi_position_of(self, name, statuses, RSI_COUNT(statuses));
    rsi_fail(self->rank, status, "%s%s", message, *details ? "" : last_line(said).text);

    self->last_step = self->run->step;
    if ((*said || *details) && asprintf(&self->last_words, "%s%s", said, details) < 0)
        self->last_words = NULL;
    return NULL;
}

/* What a rank whose output is hidden has to say all the same, such as a failed test. */
static json_t *serve_aside(rsi_script_rank *self, json_t *request)
{
    enum { MOST_BYTES = 16000 };
    const char *text, *earlier = self->asides ? self->asides : "";
    char *joined;
    if (rsi_unpack(self, request, "{ss}", "text", &text) && strlen(earlier) < MOST_BYTES &&
        asprintf(&joined, "%s%.*s\n", earlier, MOST_BYTES, text) >= 0) {
        free(self->asides);
        self->asides = joined;
    }
    return NULL;
}

static json_t *serve_remark(rsi_script_rank *self, json_t *request)
{
    static const char *const severities[] = {"error", "warning", "note"};
    const char *severity, *class, *message;
    if (self->run->variant != self->run->config->plan.subject ||
        !rsi_unpack(self, request, "{ss ss ss}", "severity", &severity, "kind", &class, "message",
                    &message))
        return NULL;
    rsi_remark remark = {
        .severity = (rsi_severity)rsi_position_of(self, severity, severities, RSI_SEVERITIES),
        .step = self->run->step,
        .rank = rs_rank_index(self->rank)};
    snprintf(remark.class, sizeof remark.class, "%s", class);
    snprintf(remark.message, sizeof remark.message, "%s", message);
    rsi_remarks_offer(&self->script->remarks, &remark);
    return NULL;
}

static const rsi_request_kind own_requests[] = {
    {"map", serve_map},     {"end", serve_end},       {"fail", serve_fail},
    {"aside", serve_aside}, {"remark", serve_remark}, {0},
};

static json_t *serve(rsi_script_rank *self, json_t *request)
{
    const rsi_request_kind *const lists[] = {rsi_bus_requests, rsi_record_requests,
                                             rsi_store_requests, own_requests};
    const char *name;
    if (!rsi_unpack(self, request, "{ss}", "do", &name))
        return NULL;
    for (int i = 0; i < RSI_COUNT(lists); i++)
        for (const rsi_request_kind *kind = lists[i]; kind->name; kind++)
            if (strcmp(kind->name, name) == 0)
                return kind->serve(self, request);
    rsi_position_of(self, name, NULL, 0);
    return NULL;
}

static json_t *ask_about_rank(const rsi_script_rank *self, const char *what)
{
    const rsi_run_config *config = self->run->config;
    const rsi_variant *variant = &config->plan.variants[self->run->variant];
    json_t *question =
        json_pack("{ss si si si sb sb sb}", "ask", what, "variant", self->run->variant, "rank",
                  rs_rank_index(self->rank), "ranks", variant->ranks, "is_subject",
                  self->run->variant == config->plan.subject, "shows_updates",
                  variant->shows_updates, "follows", variant->leader != 0);
    json_t *answer = rsi_ask_launcher(self->script, question);
    if (!answer)
        rs_rank_fail(self->rank, RS_ERR_SYSTEM, "ranksim's Python side failed; see above");
    return answer;
}

static void open_link(rsi_script_rank *self, json_t *answer)
{
    rsi_link *link = &self->link;
    json_t *streams;
    int pid;
    if (!rsi_unpack(self, answer, "{si si si so}", "socket", &link->socket, "memory", &link->memory,
                    "pid", &pid, "streams", &streams))
        return;
    link->pid = pid;
    link->is_open = true;
    for (size_t i = 0; i < json_array_size(streams) && i < 2; i++) {
        rsi_stream *stream = &link->output.streams[i];
        const char *prefix = "";
        stream->is_open =
            rsi_unpack(self, json_array_get(streams, i), "{si si si ss}", "source", &stream->from,
                       "target", &stream->to, "log", &stream->log, "prefix", &prefix);
        snprintf(stream->prefix, sizeof stream->prefix, "%s", prefix);
    }
    clockid_t clock;
    if (rsi_process_clock(link->pid, &clock))
        rsi_trace_by_clock(self->rank, clock);
}

/* The answer is a `fail` request if there is no such process. */
static void start_process(rsi_script_rank *self)
{
    json_t *answer = ask_about_rank(self, "start");
    if (answer && json_object_get(answer, "status"))
        serve_fail(self, answer);
    else if (answer)
        open_link(self, answer);
    json_decref(answer);
}

static void serve_next(rsi_script_rank *self)
{
    json_t *request = rsi_link_receive(&self->link, self->rank), *reply = NULL;
    if (request) {
        reply = serve(self, request);
    } else if (!rs_rank_status(self->rank)) {
        request = ask_about_rank(self, "lost");
        if (request)
            serve_fail(self, request);
    }
    rsi_streams_advance(&self->link.output, rsi_logical_time(self->rank));
    if (!rs_rank_status(self->rank))
        rsi_link_reply(&self->link, self->rank, reply);
    json_decref(reply);
    json_decref(request);
}

void rsi_serve_script_rank(rsi_run_rank *run)
{
    rsi_script_run *script = run->config->arg;
    int index = rs_rank_index(run->rank);
    rsi_script_rank *self = &script->ranks[script->first_of[run->variant] + index];
    self->script = script;
    self->run = run;
    self->rank = run->rank;
    self->link.output.rank = index;

    start_process(self);
    while (!self->has_ended && !rs_rank_status(self->rank))
        serve_next(self);
    rsi_streams_finish(&self->link.output);
    rsi_streams_advance(&self->link.output, INT64_MAX);
}
