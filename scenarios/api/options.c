#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "table.h"

static const char BLANKS[] = " \t\r\n";

bool rsi_same_name(const char *a, size_t a_length, const char *b)
{
    for (const char *end = a + a_length;; a++, b++) {
        while (a < end && (*a == '-' || *a == '_'))
            a++;
        b += strspn(b, "-_");
        if (a == end || !*b)
            return a == end && !*b;
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
    }
}

rsi_option *rsi_option_find(const rsi_options *options, const char *name)
{
    for (int i = 0; name && i < options->count; i++)
        if (strcmp(options->at[i].name, name) == 0)
            return (rsi_option *)&options->at[i];
    return NULL;
}

rsi_option *rsi_option_add(rsi_options *options, rsi_option option, rsi_problem *problem)
{
    const char *name = option.name ? option.name : "";
    size_t length = strlen(name);
    if (length == 0 || length > RSI_MAX_OPTION_NAME ||
        strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != length ||
        strncmp(name, "no-", 3) == 0 || strcmp(name, "help") == 0)
        rsi_reject(problem,
                   "\"%s\" cannot name an option: use lower-case letters, digits and hyphens",
                   name);
    else if (rsi_option_find(options, name))
        rsi_reject(problem, "there are two options named %s", name);
    else if (options->count == RSI_MAX_OPTIONS)
        rsi_reject(problem, "there are more than %d options", RSI_MAX_OPTIONS);
    if (problem->status)
        return NULL;
    if (option.least == 0 && option.most == 0)
        option.most = INFINITY;
    option.help = option.help ? option.help : "";
    option.unset |= (option.type == RSI_TEXT || option.type == RSI_FILE) && !option.text;
    options->at[options->count] = option;
    return &options->at[options->count++];
}

int64_t rsi_integer_of(const rsi_options *options, const char *name)
{
    const rsi_option *option = rsi_option_find(options, name);
    return option ? option->integer : 0;
}

const char *rsi_text_of(const rsi_options *options, const char *name)
{
    const rsi_option *option = rsi_option_find(options, name);
    return option ? option->text : NULL;
}

static bool refuse(const rsi_option *option, const char *text, const char *need,
                   rsi_problem *problem)
{
    bool has_comma = (option->type == RSI_INT || option->type == RSI_REAL) && strchr(text, ',');
    return rsi_reject(problem, "--%s needs %s, not \"%.80s\"%s", option->name, need, text,
                      has_comma ? "; a number has no comma, and only sweep takes lists" : "");
}

static bool is_zero_padded(const char *number)
{
    return number[0] == '0' && isdigit((unsigned char)number[1]);
}

bool rsi_check_commas(const rsi_option *option, const char *list, rsi_problem *problem)
{
    bool numeric = option->type == RSI_INT || option->type == RSI_REAL || option->type == RSI_SHAPE;
    if (!numeric || is_zero_padded(list)) /* as `seq -w` writes a list */
        return true;
    for (const char *comma = list; (comma = strchr(comma, ',')); comma++)
        if (is_zero_padded(comma + 1))
            return rsi_reject(problem,
                              "--%s %.80s seems to have a comma inside a number, but a comma "
                              "separates values; write numbers as 0.001 or 1000",
                              option->name, list);
    return true;
}

static bool check_limits(const rsi_option *option, double value, const char *text,
                         rsi_problem *problem)
{
    if (value >= option->least && value <= option->most)
        return true;
    const char *what = option->type == RSI_SHAPE ? "sizes" : "a value";
    rsi_phrase need = isinf(option->most)
                          ? rsi_format("%s of at least %.16g", what, option->least)
                          : rsi_format("%s from %.16g to %.16g", what, option->least, option->most);
    if (option->in_gib)
        rsi_append(need.text, sizeof need.text, " GiB");
    return refuse(option, text, need.text, problem);
}

static bool read_real(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && isfinite(*value) && !strpbrk(text, "xX");
}

/* K, M, G or T, alone or with B, i or iB. All are powers of 1024, as in Slurm and Docker. */
static bool read_gib(const char *text, double *gib)
{
    static const char units[] = "BKMGT";
    char *unit;
    double count = strtod(text, &unit);
    if (unit == text || strpbrk(text, "xX"))
        return false;
    unit += strspn(unit, " ");
    const char *known = *unit ? strchr(units, toupper((unsigned char)*unit)) : NULL;
    if (!known)
        return read_real(text, gib);
    const char *rest = unit + 1;
    if (known != units) {
        rest += tolower((unsigned char)*rest) == 'i';
        rest += tolower((unsigned char)*rest) == 'b';
    }
    *gib = ldexp(count, 10 * (int)(known - units) - 30);
    return !*rest && isfinite(*gib);
}

static bool set_real(rsi_option *option, const char *text, rsi_problem *problem)
{
    if (option->in_gib && !read_gib(text, &option->real))
        return refuse(option, text, "a size, such as 4G or 512M, or a number of GiB", problem);
    if (!option->in_gib && !read_real(text, &option->real))
        return refuse(option, text, "a finite number, such as 0.5 or 1e-3", problem);
    return check_limits(option, option->real, text, problem);
}

static bool set_integer(rsi_option *option, const char *text, rsi_problem *problem)
{
    char *end;
    errno = 0;
    option->integer = strtoll(text, &end, 10);
    if (end == text || *end || errno) {
        double value; /* such as 1e3 */
        if (!read_real(text, &value) || value != floor(value))
            return refuse(option, text, "a whole number", problem);
        if (fabs(value) > 0x1p53)
            return rsi_reject(problem, "--%s %.80s is too large", option->name, text);
        option->integer = (int64_t)value;
    }
    return check_limits(option, (double)option->integer, text, problem);
}

static bool set_shape(rsi_option *option, const char *text, rsi_problem *problem)
{
    if (!rsi_check_commas(option, text, problem))
        return false;
    const char *at = text + strspn(text, "[( ");
    for (option->ndim = 0;;) {
        char *end;
        errno = 0;
        int64_t size = strtoll(at, &end, 10);
        if (end == at || option->ndim == RSI_MAX_DIMS)
            return refuse(option, text, "1 to 8 whole numbers, such as 2x3x4", problem);
        if (errno || size > RSI_MAX_ELEMENTS || size < -RSI_MAX_ELEMENTS)
            return rsi_reject(problem, "--%s %.80s overflows: it has more than 2^48 elements",
                              option->name, text);
        if (!check_limits(option, (double)size, text, problem))
            return false;
        option->dims[option->ndim++] = size;
        at = end + strspn(end, " ");
        /* Python writes a tuple of one as (3,). */
        if (!at[strspn(at, "])")] || strcmp(at, ",)") == 0)
            return true;
        if (at == end && (*at == '+' || *at == '-'))
            return refuse(option, text, "sizes joined by x, such as 2x3x4", problem);
        at += strncmp(at, "×", strlen("×")) == 0 ? strlen("×") : strchr("xX,", *at) != NULL;
    }
}

bool rsi_works_as_switch(const rsi_option *option)
{
    return option->type == RSI_SWITCH ||
           (option->type == RSI_CHOICE && strncmp(option->choices, "off|", strlen("off|")) == 0);
}

bool rsi_read_switch(const char *text, size_t length, bool *on)
{
    static const char *const words[] = {"off", "on", "false", "true", "no", "yes", "0", "1"};
    for (int i = 0; i < RSI_COUNT(words); i++) {
        if (strlen(words[i]) == length && strncasecmp(text, words[i], length) == 0) {
            *on = i % 2;
            return true;
        }
    }
    return false;
}

rsi_phrase rsi_choice_name(const char *choices, int position)
{
    for (; position > 0 && choices; position--)
        choices = strchr(choices, '|') ? strchr(choices, '|') + 1 : NULL;
    return rsi_format("%.*s", choices ? (int)strcspn(choices, "|/") : 0, choices ? choices : "");
}

static bool set_choice(rsi_option *option, const char *text, rsi_problem *problem)
{
    const char *bare = strncasecmp(text, "torch.", 6) == 0 ? text + 6 : text;
    int position = 0;
    for (const char *at = option->choices;; position += *at++ == '|') {
        size_t length = strcspn(at, "|/");
        if (rsi_same_name(at, length, bare)) {
            option->integer = position;
            return true;
        }
        at += length;
        if (!*at)
            break;
    }
    bool on;
    if (rsi_works_as_switch(option) && rsi_read_switch(text, strlen(text), &on)) {
        option->integer = on;
        return true;
    }
    rsi_phrase need = rsi_format("one of");
    for (int i = 0; i <= position; i++)
        rsi_append(need.text, sizeof need.text, "%s %s", i ? "," : "",
                   rsi_choice_name(option->choices, i).text);
    return refuse(option, text, need.text, problem);
}

static bool set_text(rsi_option *option, const char *text, rsi_problem *problem)
{
    enum { LONGEST = 4000 };
    if (!*text || strlen(text) > LONGEST)
        return rsi_reject(problem, "--%s needs a value of 1 to %d bytes", option->name, LONGEST);
    option->text = text;
    option->piped = NULL;
    return !option->accepts || option->accepts(text, problem);
}

static bool read_value(rsi_option *option, const char *text, rsi_problem *problem)
{
    if (option->type == RSI_TEXT || option->type == RSI_FILE)
        return set_text(option, text, problem);

    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    if (length >= sizeof(rsi_phrase))
        return refuse(option, text, "a shorter value", problem);
    rsi_phrase trimmed = rsi_format("%.*s", (int)length, text);

    bool on;
    switch (option->type) {
    case RSI_INT: return set_integer(option, trimmed.text, problem);
    case RSI_SHAPE: return set_shape(option, trimmed.text, problem);
    case RSI_CHOICE: return set_choice(option, trimmed.text, problem);
    case RSI_REAL: return set_real(option, trimmed.text, problem);
    default:
        if (!rsi_read_switch(trimmed.text, length, &on))
            return refuse(option, trimmed.text, "on or off", problem);
        option->integer = on;
        return true;
    }
}

bool rsi_option_set(rsi_option *option, const char *text, rsi_problem *problem)
{
    rsi_option changed = *option;
    if (!read_value(&changed, text, problem))
        return false;
    *option = changed;
    option->unset = false;
    return true;
}

rsi_phrase rsi_option_text(const rsi_option *option)
{
    rsi_phrase text = {""};
    switch (option->unset ? RSI_TEXT : option->type) {
    case RSI_INT: return rsi_format("%" PRId64, option->integer);
    case RSI_SWITCH: return rsi_format("%s", option->integer ? "on" : "off");
    case RSI_CHOICE: return rsi_choice_name(option->choices, (int)option->integer);
    case RSI_REAL: return rsi_exact_text(option->real);
    case RSI_SHAPE:
        for (int i = 0; i < option->ndim; i++)
            rsi_append(text.text, sizeof text.text, "%s%" PRId64, i ? "x" : "", option->dims[i]);
        return text;
    default: return rsi_format("%s", option->text ? option->text : "");
    }
}

bool rsi_each_setting(rsi_options *options, const char *settings, rsi_setting_fn *apply,
                      rsi_problem *problem)
{
    for (const char *at = settings ? settings + strspn(settings, " ") : ""; *at;
         at += strspn(at, " ")) {
        int length = (int)strcspn(at, " "), name_length = (int)strcspn(at, "= ");
        rsi_option *option = rsi_option_find(options, rsi_format("%.*s", name_length, at).text);
        if (!option || name_length == length)
            return rsi_reject(problem, "the setting \"%.*s\" is not name=value for a known option",
                              length, at);
        if (!apply(option, at + name_length + 1, length - name_length - 1, problem))
            return false;
        at += length;
    }
    return true;
}

static bool set_value(rsi_option *option, const char *value, int length, rsi_problem *problem)
{
    if (option->type == RSI_TEXT || option->type == RSI_FILE)
        return rsi_reject(problem, "%s can be set on the command line only", option->name);
    return rsi_option_set(option, rsi_format("%.*s", length, value).text, problem);
}

bool rsi_apply_settings(rsi_options *options, const char *settings, rsi_problem *problem)
{
    return rsi_each_setting(options, settings, set_value, problem);
}
