#pragma once

#include "measure/probes/programs.h"

/* Probes two functions of our own, to prove that the links work and to time a hit. */
bool calibrate(struct probes *probes, struct error *error);
