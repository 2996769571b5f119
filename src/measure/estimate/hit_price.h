/* What an op probe costs in this engine: a first guess, corrected by comparing steps. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { HIT_SAMPLES = 32 };

struct hit_price {
    double guess_ns;
    double samples[HIT_SAMPLES]; /* the latest: (traced step - plain step) / hits */
    size_t count;
};

/* `op_ns` is the engine's time from one op to the next.
 * Returns the best estimate. Where steps vary more than the probes add, that is the guess. */
double hit_price_learn(struct hit_price *price, double sample_ns, double op_ns);

/* What one window's steps say of the price that was taken out of their ops. */
struct price_check {
    double excess_ns; /* that is probably still in each op; negative if too much was taken */
    bool disturbed;   /* no price explains their time: they were preempted, or unlike the others */
};

/* The times are from one op to the next: in the traced steps less `price_ns`, and in the others. */
struct price_check hit_price_check(double price_ns, double traced_op_ns, double plain_op_ns);

/* Long ops push the kernel's code out of the caches, so that a hit costs up to twice the guess. */
double hit_price_when_cold(const struct hit_price *price, double op_ns);

/* A probe that is hit once a step does more than one in the calibration loop, and the longer the
 * step, the colder it finds the caches. `step_ns` is 0 if that is not known. */
double hit_price_once_a_step(double calibrated_ns, double step_ns);

/* Sorts the values. */
double median(double *values, size_t count);
