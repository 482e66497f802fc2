/* What the files of the noise judge share: its state, and how it sizes noise. Errors are norms over
 * a whole tensor, because a single element may be nothing but noise. */
#ifndef RSI_NOISE_STATE_H
#define RSI_NOISE_STATE_H

#include "judging.h"
#include "pattern.h"

/* Of one name. */
typedef struct {
    double usual_noise, usual_size; /* of the finest runs, over the last few steps */
    double own_noise, largest_size; /* in the requested dtype, the most so far */
    rsi_earlier earlier;

    /* These have a bit, or a place, for each plain variant. */
    uint32_t followed; /* a parameter whose last update has been judged against a follower's */
    uint32_t paired;   /* a gradient that the variant's optimizer and the reference's have taken */
    int64_t shown_at[RSI_MAX_VARIANTS]; /* the last step whose update the weights themselves show */

    /* free_weights.c */
    int64_t count;
    uint8_t *unsure;                  /* of a gradient, by element */
    double *before[RSI_MAX_VARIANTS]; /* of a parameter, its last values */
} rsi_noise_history;

typedef struct {
    rsi_judging *judging;
    const rsi_run_plan *plan;
    int truth; /* the most precise run of the reference, left to itself */
    rsi_histories histories;

    /* At most one becomes the finding, in this order. */
    rsi_draft wrong, imprecise, undecided;
    rsi_draft unplaced; /* undecided about one tensor, which leaves the others to be judged */
    rsi_draft unseen;   /* an update that one side has left out, until a later step can show it */

    rsi_draft suspect;    /* a module output that differs in this step */
    rsi_draft parted;     /* why no later step can be judged */
    int64_t last_precise; /* the last step of the precision check; -1 while it goes on */
    struct {
        int64_t all, blind; /* the bound was as large as the tensor */
    } gradients, results;   /* of this step */

    /* The comparison in hand */
    rsi_comparison *c;
    rsi_assembly *in;
    rsi_noise_history *past;
} noise_judge;

/* ---- noise_evidence.c: which records count ---- */

/* What a variant's finest run is held against. */
int rsi_reference_of(const noise_judge *j, int fine);
int rsi_subjects_reference(const noise_judge *j);

/* Whether the scenario means this name to be equal in the variant and the reference. */
bool rsi_is_meant_to_match(const noise_judge *j, int plain);

/* An automatic record may lack the placement that would make it whole, so it counts only where it
 * has the reference's shape. */
bool rsi_is_evidence(const noise_judge *j, int variant);

/* For a record that is no evidence. True if the lack of it is wrong. */
bool rsi_is_missing(noise_judge *j, int variant, int against, rsi_draft *draft);

/* Whether a follower has judged the last update that this variant made to the parameter. */
bool rsi_is_followed(const noise_judge *j, int variant);

/* ---- noise_level.c ---- */

/* The norm of the difference; NaN if it could not be measured. */
double rsi_error_of(const noise_judge *j, int variant, int against);

/* The greatest or least error among a plain variant's twins of one role; NaN if there are none. */
double rsi_twin_error(const noise_judge *j, int plain, rsi_role role, int against,
                      double (*pick)(double, double));

/* The coarsest rounding that has gone into this variant's record. */
double rsi_epsilon_of(const noise_judge *j, int variant);

/* Whether that is coarser than f64's. */
bool rsi_is_coarse(const noise_judge *j, int variant);

/* What rounding a result of this norm just once may do. */
double rsi_least_noise(const noise_judge *j, int variant, double size);

/* The reference's norm, without the elements that both sides have masked. */
double rsi_size_at_stake(const noise_judge *j, const rsi_distance *pair);

/* How far a rounding error moves the finest run of the reference, in this step. */
double rsi_measured_noise(const noise_judge *j);

/* What rounding the terms may do, where they have cancelled to a reference of zero. */
double rsi_cancelled_noise(const noise_judge *j, const rsi_distance *pair);

/* Whether a gradient's error may be one rounding of terms that have cancelled, which the nudges
 * were too few to tip. Then nothing can be said of it. */
bool rsi_nudges_may_have_missed(const noise_judge *j, const rsi_distance *pair);

/* How many times the noise a difference may be. */
double rsi_margin_of(const noise_judge *j, int variant);
double rsi_coarse_margin(const rsi_assembly *of);

/* Adds this step's value to a memory of the last few, and returns the larger of the two. */
double rsi_recent(double *memory, double now);

/* An error as a share of a norm, unless that is 0; and " in norm", unless it is a scalar's. */
rsi_phrase rsi_size_text(double error, double norm, int digits);
const char *rsi_in_norm(const noise_judge *j);

/* ---- free_weights.c: weights that no follower has kept equal, outside f64 ---- */

/* Notes the elements of a gradient that rounding has swayed. False when out of memory. */
bool rsi_note_unsure(noise_judge *j, int variant, int against);

/* The norm of a parameter's error, without the elements whose gradient has ever been unsure. */
double rsi_sure_error(const noise_judge *j, int variant, int against);

/* Judges the parameter's change since it was last recorded. True if it is wrong. */
bool rsi_change_differs(noise_judge *j, int variant, int against, rsi_draft *draft);

/* Keeps the parameter's values for the next step. False when out of memory. */
bool rsi_keep_weights(noise_judge *j);

void rsi_forget_elements(rsi_noise_history *past);

/* ---- precision.c: the requested dtype, where there are runs in f64 too ---- */

/* For the variants before the last, which have no nudged twins. */
void rsi_notice_overflows(noise_judge *j);

/* `comparable` says whether the subject's record is meant to be the reference's. */
void rsi_judge_precision(noise_judge *j, bool comparable);

#endif
