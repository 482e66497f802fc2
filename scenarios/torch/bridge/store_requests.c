/* The key-value store that a world's ranks share, as in torch.distributed.Store. Each operation
 * takes its turn when the world is idle, so a race for a key ends the same way every time, and a
 * wait for one that never comes is a hang. Values are text with a character for each byte. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "script_rank.h"

typedef enum {
    SET,
    GET,
    ADD,
    COMPARE_SET,
    APPEND,
    DELETE,
    CHECK,
    WAIT,
    KEYS,
    OPERATIONS
} operation;

typedef struct {
    json_t *store;
    operation is;
    const char *key;
    json_t *keys, *value, *expected;
    json_t *result; /* NULL when out of memory */
} store_request;

static bool has_keys(const store_request *r)
{
    for (size_t i = 0; i < json_array_size(r->keys); i++)
        if (!json_object_get(r->store, json_string_value(json_array_get(r->keys, i))))
            return false;
    return true;
}

/* Takes `value` over. The result is a copy, since the store is not the rank's to touch later. */
static json_t *put(const store_request *r, json_t *value)
{
    return json_object_set_new(r->store, r->key, value) == 0 ? json_copy(value) : NULL;
}

/* False, as JSON, if the key holds no number. */
static json_t *add(const store_request *r, const json_t *held)
{
    const char *text = held ? json_string_value(held) : "0";
    char *end;
    int64_t sum = strtoll(text, &end, 10);
    if (end == text)
        return json_false();
    sum = (int64_t)((uint64_t)sum + (uint64_t)json_integer_value(r->value));
    return put(r, json_sprintf("%" PRId64, sum));
}

/* A missing key equals the empty value. */
static json_t *compare_set(const store_request *r, json_t *held)
{
    if (held ? json_equal(held, r->expected) : json_string_length(r->expected) == 0)
        return put(r, json_copy(r->value));
    return json_copy(held ? held : r->expected);
}

static json_t *append(const store_request *r, const json_t *held)
{
    size_t had = json_string_length(held), more = json_string_length(r->value);
    char *joined = malloc(had + more + 1);
    if (!joined)
        return NULL;
    memcpy(joined, held ? json_string_value(held) : "", had);
    memcpy(joined + had, json_string_value(r->value), more);
    int failed = json_object_set_new(r->store, r->key, json_stringn(joined, had + more));
    free(joined);
    return failed ? NULL : json_true();
}

static json_t *keys_under(const store_request *r)
{
    json_t *keys = json_array(), *value;
    const char *key;
    json_object_foreach (r->store, key, value)
        if (strncmp(key, r->key, strlen(r->key)) == 0)
            json_array_append_new(keys, json_string(key));
    return keys;
}

static bool attempt(void *arg)
{
    store_request *r = arg;
    json_t *held = json_object_get(r->store, r->key);
    if ((r->is == GET && !held) || (r->is == WAIT && !has_keys(r)))
        return false;
    switch (r->is) {
    case SET:
        r->result = json_object_set_new(r->store, r->key, json_copy(r->value)) ? NULL : json_true();
        break;
    case GET: r->result = json_copy(held); break;
    case ADD: r->result = add(r, held); break;
    case COMPARE_SET: r->result = compare_set(r, held); break;
    case APPEND: r->result = append(r, held); break;
    case DELETE: r->result = json_boolean(json_object_del(r->store, r->key) == 0); break;
    case KEYS: r->result = keys_under(r); break;
    default: r->result = json_boolean(has_keys(r));
    }
    return true;
}

static json_t *serve_store(rsi_script_rank *self, json_t *request)
{
    static const char *const names[OPERATIONS] = {
        "set", "get", "add", "compare_set", "append", "delete", "check", "wait", "keys"};
    const char *name, *what;
    store_request r = {.store = self->script->stores[self->run->variant], .key = ""};
    if (!rsi_unpack(self, request, "{ss ss s?s s?o s?o s?o}", "operation", &name, "what", &what,
                    "key", &r.key, "keys", &r.keys, "value", &r.value, "expected", &r.expected))
        return NULL;
    r.is = (operation)rsi_position_of(self, name, names, OPERATIONS);
    rsi_wait_end end =
        rsi_attempt_when_idle(self->rank, attempt, &r, what, rsi_patience_of(request));
    if (end == RSI_WAIT_DONE && !r.result)
        rs_rank_fail(self->rank, RS_ERR_SYSTEM, "out of memory");
    return rsi_wait_reply(end, r.result);
}

const rsi_request_kind rsi_store_requests[] = {{"store", serve_store}, {0}};
