#include "name_match.h"

#include <fnmatch.h>
#include <string.h>

#include "text.h"

typedef struct {
    const char *at, *end;
} span;

static bool matches(span pattern, span name);

/* The end of a set such as [!a-z]; NULL if it is not closed, which makes its bracket a letter. */
static const char *end_of_set(span pattern)
{
    const char *at = pattern.at + 1;
    at += at < pattern.end && (*at == '!' || *at == '^');
    for (const char *first = at; at < pattern.end; at++) {
        const char *class_end = strncmp(at, "[:", 2) == 0 ? strstr(at + 2, ":]") : NULL;
        if (class_end)
            at = class_end + 1;
        else if (*at == '\\')
            at++;
        else if (*at == ']' && at > first)
            return at + 1;
    }
    return NULL;
}

/* The end of what stands for one character. */
static const char *end_of_letter(span pattern)
{
    const char *set = *pattern.at == '[' ? end_of_set(pattern) : NULL;
    return set ? set : pattern.at + 1 + (*pattern.at == '\\' && pattern.at + 1 < pattern.end);
}

static bool opens_group(span pattern)
{
    return pattern.end - pattern.at >= 2 && pattern.at[1] == '(' && strchr("?*+@!", *pattern.at);
}

/* The first `wanted` outside any set or group, or else the end. */
static const char *find_outside(span pattern, char wanted)
{
    for (int depth = 0; pattern.at < pattern.end; pattern.at = end_of_letter(pattern)) {
        if (depth == 0 && *pattern.at == wanted)
            break;
        depth += opens_group(pattern) - (*pattern.at == ')');
    }
    return pattern.at;
}

static bool matches_a_choice(span choices, span name)
{
    for (const char *bar;; choices.at = bar + 1) {
        bar = find_outside(choices, '|');
        if (matches((span){choices.at, bar}, name))
            return true;
        if (bar == choices.end)
            return false;
    }
}

/* Whether the name is a match of the group, and then one of `rest`. */
static bool matches_group(char kind, span choices, span rest, span name)
{
    if ((kind == '?' || kind == '*') && matches(rest, name))
        return true;
    for (const char *cut = name.at; cut <= name.end; cut++) {
        span after = {cut, name.end};
        if (matches_a_choice(choices, (span){name.at, cut}) == (kind == '!'))
            continue;
        bool repeats = (kind == '*' || kind == '+') && cut > name.at;
        if (repeats ? matches_group('*', choices, rest, after) : matches(rest, after))
            return true;
    }
    return false;
}

static bool matches_letter(span letter, char c)
{
    int length = (int)(letter.end - letter.at);
    if (length == 1)
        return *letter.at == '?' || *letter.at == c;
    return fnmatch(rsi_format("%.*s", length, letter.at).text, (char[]){c, '\0'}, 0) == 0;
}

static bool matches(span pattern, span name)
{
    for (const char *next; pattern.at < pattern.end; pattern.at = next, name.at++) {
        const char *close = opens_group(pattern)
                                ? find_outside((span){pattern.at + 2, pattern.end}, ')')
                                : pattern.end;
        if (close < pattern.end)
            return matches_group(*pattern.at, (span){pattern.at + 2, close},
                                 (span){close + 1, pattern.end}, name);
        next = end_of_letter(pattern);
        if (*pattern.at == '*') {
            while (name.at < name.end && !matches((span){next, pattern.end}, name))
                name.at++;
            return name.at < name.end || matches((span){next, pattern.end}, name);
        }
        if (name.at == name.end || !matches_letter((span){pattern.at, next}, *name.at))
            return false;
    }
    return name.at == name.end;
}

bool rsi_name_matches(const char *pattern, const char *name)
{
    if (!strchr(pattern, '('))
        return fnmatch(pattern, name, 0) == 0;
    return matches((span){pattern, pattern + strlen(pattern)}, (span){name, name + strlen(name)});
}
