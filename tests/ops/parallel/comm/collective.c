/* Collectives on tensors, their differentiable pairs, and use before the wait. */
#include "in_ranks.h"

SUITE(collective);

enum { RANKS = 3 };

/* Rank i's is i + 1 times 1, 2, 3 and so on; their sum is 6 times that. */
static rs_tensor *own_multiple(rs_rank *r, rs_shape shape)
{
    return rs_mul_scalar(counting(r, shape), rs_rank_index(r) + 1);
}

RANK_TEST(collective, blocking_and_async_forms_move_the_right_values, RANKS)
{
    rs_group *world = rs_world_group(r);
    int self = rs_rank_index(r);
    for (int async = 0; async < 2; async++) {
        rs_tensor *sum = own_multiple(r, RS_SHAPE(2)), *terms = own_multiple(r, RS_SHAPE(RANKS));
        rs_tensor *part = VECTOR(0), *whole = VECTOR(0, 0, 0);
        rs_tensor *mine = rs_fill_(rs_slice(whole, 0, self, 1), 10 + self);
        if (async) {
            rs_work *works[3];
            works[0] = rs_all_reduce_async(sum, world, RS_SUM);
            works[1] = rs_reduce_scatter_async(part, terms, world, RS_SUM);
            works[2] = rs_all_gather_async(whole, mine, world);
            CHECK(rs_item(mine) == 10 + self &&
                  rs_at(terms, 0) == self + 1); /* inputs stay readable */
            for (int i = 2; i >= 0; i--)
                rs_wait(works[i]);
        } else {
            rs_all_reduce(sum, world, RS_SUM);
            rs_reduce_scatter(part, terms, world, RS_SUM);
            rs_all_gather(whole, mine, world);
        }
        CHECK_VALUES(sum, 6, 12);
        CHECK_VALUES(part, 6 * (self + 1));
        CHECK_VALUES(whole, 10, 11, 12);
    }
    rs_tensor *x = own_multiple(r, RS_SHAPE(2));
    rs_broadcast(x, world, 1);
    CHECK_VALUES(x, 2, 4);
}

RANK_TEST(collective, messages_pass_along_a_line_and_round_a_ring, RANKS)
{
    rs_group *world = rs_world_group(r);
    int self = rs_rank_index(r), before = (self + RANKS - 1) % RANKS;
    rs_tensor *count = VECTOR(0), *got = VECTOR(-1);
    if (self > 0)
        rs_recv(count, world, before);
    if (self < RANKS - 1)
        rs_send(rs_add_scalar(count, 1), world, self + 1);
    CHECK_VALUES(count, self);

    rs_batch_begin(r);
    rs_work *sent = rs_send_async(count, world, (self + 1) % RANKS);
    rs_work *received = rs_recv_async(got, world, before);
    rs_batch_end(r);
    rs_wait(sent);
    rs_wait(received);
    CHECK_VALUES(got, before);
}

typedef enum { SAME, SUM, OWN_PART, JOINED, PART_OF_SUM } movement;

/* What a movement makes of the ranks' own multiples, worked out without communicating. */
static rs_tensor *moved(rs_rank *r, movement how, rs_shape shape, int dim)
{
    rs_tensor *base = counting(r, shape), *sum = rs_mul_scalar(base, 6);
    int64_t part = rs_dim(base, dim) / RANKS, first = part * rs_rank_index(r);
    switch (how) {
    case SUM: return sum;
    case OWN_PART: return rs_slice(own_multiple(r, shape), dim, first, part);
    case JOINED:
        return rs_cat(RS_TENSORS(base, rs_mul_scalar(base, 2), rs_mul_scalar(base, 3)), dim);
    case PART_OF_SUM: return rs_slice(sum, dim, first, part);
    default: return own_multiple(r, shape);
    }
}

static rs_tensor *copy_across(rs_tensor *x, rs_group *group, int dim)
{
    return rs_copy_across(x, group);
}

static rs_tensor *sum_across(rs_tensor *x, rs_group *group, int dim)
{
    return rs_sum_across(x, group);
}

RANK_TEST(collective, each_mapping_has_its_stated_forward_and_backward, RANKS)
{
    static const struct {
        rs_tensor *(*map)(rs_tensor *x, rs_group *group, int dim);
        movement forward, backward;
    } mappings[] = {
        {copy_across, SAME, SUM},
        {sum_across, SUM, SAME},
        {rs_split_across, OWN_PART, JOINED},
        {rs_gather_across, JOINED, OWN_PART},
        {rs_sum_scatter_across, PART_OF_SUM, JOINED},
        {rs_gather_sum_across, JOINED, PART_OF_SUM},
    };
    rs_shape shape = RS_SHAPE(3, 6, 9);
    rs_group *alone = rs_group_split(rs_world_group(r), "alone", rs_rank_index(r), 0);
    for (int i = 0; i < COUNT(mappings); i++) {
        for (int dim = -1; dim < 2; dim++) {
            rs_tensor *x = rs_requires_grad(own_multiple(r, shape));
            rs_tensor *y = mappings[i].map(x, rs_world_group(r), dim);
            check_close(r, "y", y, moved(r, mappings[i].forward, shape, dim), 0);
            rs_backward_with(y, own_multiple(r, rs_shape_of(y)));
            check_close(r, "dx", rs_grad(x), moved(r, mappings[i].backward, rs_shape_of(y), dim),
                        0);
            check_close(r, "x", x, own_multiple(r, shape), 0);
            check_close(r, "alone", mappings[i].map(x, alone, dim), x, 0);
        }
    }
}

RANK_TEST(collective, misuse_is_refused, 2)
{
    rs_group *world = rs_world_group(r);
    rs_tensor *x = VECTOR(1, 2, 3);
    REFUSED(rs_all_reduce(x, NULL, RS_SUM), "the group is NULL");
    REFUSED(rs_all_reduce(NULL, world, RS_SUM), "the tensor is NULL");
    REFUSED(rs_all_gather(x, VECTOR(1), world), "2 parts of [1] do not make [3]");
    REFUSED(rs_split_across(x, world, 0), "2 ranks do not divide dimension 0 of [3]");
    REFUSED(rs_sum_scatter_across(x, world, 0), "2 ranks do not divide");
    REFUSED(rs_gather_across(x, world, 1), "has no dimension 1");
    rs_batch_begin(r);
    REFUSED(rs_send(x, world, 0), "use the _async form");
    rs_batch_end(r);
}

typedef struct {
    enum { READ_OUTPUT, READ_VIEW, WRITE_OUTPUT, WRITE_INPUT } use;
    bool waits_first;
} plot;

static void use_around_wait(rs_rank *r, void *arg)
{
    const plot *p = arg;
    rs_tensor *part = VECTOR(1), *buffer = VECTOR(0, 0, 7), *whole = rs_slice(buffer, 0, 0, 2);
    rs_work *work = rs_all_gather_async(whole, part, rs_world_group(r));
    CHECK(rs_item(rs_mul_scalar_(rs_slice(buffer, 0, 2, 1), 2)) == 14); /* a neighbour is free */
    if (p->waits_first)
        rs_wait(work);
    switch (p->use) {
    case READ_OUTPUT: CHECK(rs_item(rs_sum(whole)) == 2); break;
    case READ_VIEW: CHECK(rs_at(buffer, 1) == 1); break;
    case WRITE_OUTPUT: rs_fill_(whole, 0); break;
    case WRITE_INPUT: rs_fill_(part, 0); break;
    }
    if (!p->waits_first)
        rs_wait(work);
}

Test(collective, a_use_before_the_wait_is_a_race_and_after_it_is_fine)
{
    for (plot p = {READ_OUTPUT}; p.use <= WRITE_INPUT; p.use++) {
        run_ranks_expecting(2, use_around_wait, &p, RS_ERR_RACE,
                            p.use < WRITE_OUTPUT ? "read before wait" : "write before wait");
        run_ranks(2, use_around_wait, &(plot){p.use, true});
    }
}

RANK_TEST(collective, work_keeps_its_tensor_alive_past_the_scope, 2)
{
    rs_scope_begin(r);
    rs_work *work = rs_all_reduce_async(VECTOR(1, 2), rs_world_group(r), RS_SUM);
    rs_scope_end(r, NULL);
    CHECK(rs_memory_live(r, RS_MEMORY_TOTAL) == 16);
    rs_wait(work);
    CHECK(rs_memory_live(r, RS_MEMORY_TOTAL) == 0);
}
