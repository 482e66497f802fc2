/* Gives a fuzz target every file in the working directory, without libFuzzer. */
#include <glob.h>
#include <string.h>

#include "files.h"
#include "fuzz_target.h"

static void replay(const char *path)
{
    rsi_problem problem = {0};
    rsi_input file;
    REQUIRE(rsi_input_open(&file, path, &problem));
    uint8_t *copy = malloc((size_t)file.size); /* on the heap, where ASan guards its end */
    REQUIRE(copy);
    memcpy(copy, file.bytes, (size_t)file.size);
    fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput(copy, (size_t)file.size);
    free(copy);
    rsi_input_close(&file);
}

int main(void)
{
    glob_t files;
    REQUIRE(glob("*", 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        replay(files.gl_pathv[i]);
    globfree(&files);
    return 0;
}
