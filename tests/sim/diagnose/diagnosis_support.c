#include "diagnosis_support.h"

static void run_variant(rs_rank *r, void *arg)
{
    const variant *v = arg;
    v->program(r, rs_world_group(r), v->fault);
}

/* The error, or the first warning if the status is RS_OK. */
static void assert_outcome(rs_world *world, variant v, rs_status status, const char *text)
{
    rs_status got = rs_world_run(world, run_variant, &v);
    const char *warning = rs_world_warning(world, 0);
    const char *said = got || !warning ? rs_world_error(world) : warning;
    cr_assert(got == status && strcmp(said, text) == 0, "status %d:\n%s\nexpected %d:\n%s", got,
              said, status, text);
    rs_world_free(world);
}

void assert_diagnosis(int size, variant v, rs_status status, const char *text)
{
    for (int schedule = 0; schedule < 2 * (size > 100 ? 1 : 6); schedule++) {
        rs_world *world = rs_world_new(size);
        rs_world_set_jobs(world, 1 + schedule / 2 % 3);
        if (schedule >= 4)
            rs_world_set_shuffle(world, (uint64_t)schedule);
        if (schedule % 2)
            assert_outcome(world, (variant){v.program}, RS_OK, "");
        else
            assert_outcome(world, v, status, text);
    }
}

void send_on(rs_group *g, rs_work **work)
{
    static const float x = 1;
    rs_bus_send(g, &x, 1, RS_F32, (rs_group_index(g) + 1) % rs_group_size(g), 0, work);
}

void receive(rs_group *g, float *x, rs_work **work)
{
    int size = rs_group_size(g);
    rs_bus_recv(g, x, 1, RS_F32, (rs_group_index(g) + size - 1) % size, 0, work);
}

void two_barriers(rs_rank *r, bool crossed, rs_work *works[2])
{
    rs_group *groups[] = {rs_group_new(r, "a", (int[]){0, 1}, 2),
                          rs_group_new(r, "b", (int[]){0, 1}, 2)};
    for (int i = 0; i < 2; i++)
        rs_bus_barrier(groups[crossed ? i ^ rs_rank_index(r) : i], works ? &works[i] : NULL);
}
