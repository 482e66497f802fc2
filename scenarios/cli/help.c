/* Options as --help shows them. */
#include "arguments.h"

static rsi_phrase usage_of(const rsi_option *option)
{
    static const char *const values[] = {
        [RSI_INT] = " N",       [RSI_REAL] = " X",    [RSI_SWITCH] = "",   [RSI_CHOICE] = "",
        [RSI_SHAPE] = " AxB..", [RSI_TEXT] = " TEXT", [RSI_FILE] = " FILE"};
    bool is_switch = rsi_works_as_switch(option), negated = is_switch && option->integer;
    rsi_phrase usage =
        rsi_format("%s--%s%s%s", option->letter ? rsi_format("-%c, ", option->letter).text : "",
                   negated ? "[no-]" : "", option->name, values[option->type]);
    if (option->type != RSI_CHOICE)
        return usage;
    const char *before = is_switch ? " [" : " ";
    for (int i = is_switch; *rsi_choice_name(option->choices, i).text; i++, before = "|")
        rsi_append(usage.text, sizeof usage.text, "%s%s", before,
                   rsi_choice_name(option->choices, i).text);
    return rsi_format("%s%s", usage.text, is_switch ? "]" : "");
}

void rsi_print_option_help(FILE *out, const rsi_options *options, rsi_option_scope scope,
                           const char *title)
{
    enum { COLUMN = 28 };
    for (const rsi_option *option = options->at; option < options->at + options->count; option++) {
        if (option->scope != scope)
            continue;
        if (title)
            fprintf(out, "\n%s:\n", title);
        title = NULL;
        int used = fprintf(out, "  %s", usage_of(option).text);
        fprintf(out, "%s%*s%s", used >= COLUMN ? "\n" : "", used >= COLUMN ? COLUMN : COLUMN - used,
                "", option->help);
        if (!option->unset && (!rsi_works_as_switch(option) || option->integer))
            fprintf(out, " [%s]", rsi_option_text(option).text);
        fputc('\n', out);
    }
}
