/* What the tests of diagnoses share. Each of their programs is correct unless told to be faulty. */
#ifndef RSI_DIAGNOSIS_SUPPORT_H
#define RSI_DIAGNOSIS_SUPPORT_H

#include "bus_support.h"

typedef struct {
    void (*program)(rs_rank *r, rs_group *world, int fault);
    int fault; /* 0 for none */
} variant;

/* The fault gives exactly this text and the correct twin none, under several schedules. */
void assert_diagnosis(int size, variant v, rs_status status, const char *text);

/* One f32 to the next member of the group, and from the one before. */
void send_on(rs_group *g, rs_work **work);
void receive(rs_group *g, float *x, rs_work **work);

/* Two ranks enter a barrier on each of the groups a and b. With `works` NULL they block. */
void two_barriers(rs_rank *r, bool crossed, rs_work *works[2]);

#endif
