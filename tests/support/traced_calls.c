#include "traced_calls.h"
#include "driver.h"
#include "text.h"

typedef struct {
    detail shown;
    char text[1024];
} listing;

static void list_call(void *arg, const rsi_event *event)
{
    listing *calls = arg;
    bool is_mark = event->type == RSI_EVENT_SPAN && strcmp(event->name, "|") == 0;
    if (event->rank != 0 ||
        !(is_mark || event->type == RSI_EVENT_CALL || event->type == RSI_EVENT_ASYNC))
        return;
    rsi_append(calls->text, sizeof calls->text, "%s%s%s", *calls->text ? " " : "", event->name,
               event->type == RSI_EVENT_ASYNC ? "~" : "");
    if (!is_mark && calls->shown == WITH_GROUPS)
        rsi_append(calls->text, sizeof calls->text, "@%s", event->group);
    if (!is_mark && calls->shown == WITH_BYTES)
        rsi_append(calls->text, sizeof calls->text, ":%lld", (long long)event->bytes);
}

void assert_calls(int ranks, rank_body *body, void *arg, detail shown, const char *expected)
{
    rs_world *world = rs_world_new(ranks);
    rsi_world_set_trace(world, 256 * ranks);
    cr_assert_eq(rs_world_run(world, body, arg), RS_OK, "%s", rs_world_error(world));
    cr_assert_null(rs_world_warning(world, 0), "%s", rs_world_warning(world, 0));
    listing calls = {shown};
    rsi_world_visit_events(world, list_call, &calls);
    rs_world_free(world);
    cr_assert_str_eq(calls.text, expected, "the calls were \"%s\", not \"%s\"", calls.text,
                     expected);
}

void mark(rs_rank *r)
{
    rs_span_begin(r, "|");
    rs_span_end(r);
}
