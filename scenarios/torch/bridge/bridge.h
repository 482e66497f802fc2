/* All that Python calls in the core library. Everything else crosses as JSON with named fields, so
 * neither side copies a declaration of the other's; script_rank.h has what a rank may request. */
#ifndef RSI_BRIDGE_H
#define RSI_BRIDGE_H

#include <ranksim/base.h>

/* command_line.c: as the program's main. Where that would become Python, this calls `hand_over`
 * with Python's arguments, each ended by a NUL. Those that name the package's folder and this
 * library are empty. */
typedef void rsi_hand_over_fn(const char *words, int64_t size);
RS_API int rsi_torch_main(int argc, char **argv, rsi_hand_over_fn *hand_over);

/* A command's database, signals and exit status. */
typedef struct rsi_session rsi_session;

/* `words` are those of rsi_request_write. NULL, having said why, if nothing can run; `*status` is
 * then the exit status. */
RS_API rsi_session *rsi_torch_open(char **words, int *status);
RS_API int rsi_torch_close(rsi_session *session, int status);

RS_API bool rsi_torch_interrupted(void);

/* The run asks its launcher, which calls rsi_torch_answer before it returns: ctypes swallows
 * exceptions, so a return proves nothing.
 *
 *   start   Start or find a rank's process, and give its descriptors.
 *   lost    It has gone without a word. Give the `fail` request that it would have made.
 *   conclude  These are the findings. Give others in their place, if any, and a note.
 *   ended   The ranks have been told to stop. Have their processes ended?
 *   report  If the world "is_reported": its summary, as JSON and as text, or its problem. */
typedef void rsi_ask_fn(const char *question, void *slot);
RS_API void rsi_torch_answer(void *slot, const char *answer);

/* Runs, stores and prints one world, and returns its exit status. `world` gives its ranks, and
 * those whose output is merged; with a "scratch" database, it is stored there and not printed,
 * nor is it if it "is_unprinted". Several may run at once. */
RS_API int rsi_torch_run(rsi_session *session, const char *world, rsi_ask_fn *ask);

/* ---- prints.c ---- */

RS_API uint64_t rsi_torch_checksum(const void *bytes, int64_t count);

/* A hash that is never 0, and whose lowest bit says that an element is a NaN or an infinity.
 * `exponents` has the exponent bits of eight bytes of elements, or is 0 for no such test. */
RS_API uint64_t rsi_torch_print(const void *bytes, int64_t count, uint64_t exponents);

/* Hashes each row into its print, along with what that held. */
RS_API void rsi_torch_print_rows(const char *bytes, int64_t rows, int64_t width, uint64_t *prints);

#endif
