#include "json_text.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* The bytes of the UTF-8 character at `c`; 0 if there is none. */
static int character_length(const unsigned char *c)
{
    int length = *c < 0x80 ? 1 : *c < 0xC2 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF5 ? 4 : 0;
    for (int i = 1; i < length; i++)
        if ((c[i] & 0xC0) != 0x80)
            return 0;
    bool overlong = (*c == 0xE0 && c[1] < 0xA0) || (*c == 0xF0 && c[1] < 0x90);
    bool unassignable = (*c == 0xED && c[1] >= 0xA0) || (*c == 0xF4 && c[1] >= 0x90);
    return overlong || unassignable ? 0 : length;
}

json_t *rsi_json_text(const char *text)
{
    char *valid = strdup(text);
    for (char *c = valid; c && *c; c += character_length((unsigned char *)c))
        if (!character_length((unsigned char *)c))
            *c = '?';
    json_t *string = json_string_nocheck(valid);
    free(valid);
    return string;
}

char *rsi_json_dump(const json_t *value, size_t flags)
{
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (text && json_dumpb(value, text, size, flags) == size)
        return text;
    free(text);
    return NULL;
}
