/* State that upper layers keep on a tensor. */
#include "in_ranks.h"
#include "tensor.h"

SUITE(attachment);

static const rsi_attachment_kind first_kind = {sizeof(int64_t)}, second_kind = {sizeof(int64_t)};

RANK_TEST(attachment, each_kind_starts_zeroed_and_stays_with_its_own_handle, 1)
{
    rs_tensor *x = VECTOR(1, 2);
    CHECK(!rsi_attached(x->attachments, &first_kind));
    int64_t *first = rsi_attach(r, &x->attachments, &first_kind);
    CHECK(*first == 0);
    *first = 7;
    CHECK(!rsi_attached(x->attachments, &second_kind));
    const int64_t *second = rsi_attach(r, &x->attachments, &second_kind);
    CHECK(*second == 0);
    CHECK(rsi_attached(x->attachments, &first_kind) == first);
    CHECK(rsi_attach(r, &x->attachments, &first_kind) == first && *first == 7);
    CHECK(!rsi_attached(rs_detach(x)->attachments, &first_kind));
}
