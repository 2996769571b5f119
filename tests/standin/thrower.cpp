// Throws through every probed function of the stand-in engine, in each third step.
#include <cstdio>

extern "C" {
#include "standin.h"
}

static int step;

static void throw_sometimes()
{
    if (step % 3 == 0)
        throw step;
}

int main()
{
    standin engine = {};
    engine.layers = 2;
    engine.threads = 1;
    engine.unit_us = 10;
    engine.in_op = throw_sometimes;
    int caught = 0;
    for (step = 0; step < 30; step++) {
        try {
            standin_step(&engine, 1, 1);
        } catch (int) {
            caught++;
        }
    }
    std::printf("caught %d\n", caught);
}
