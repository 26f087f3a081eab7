#pragma once

#include "job.h"

/* Copies the first block of x, in the SPACED layout, into y. */
void armnorm_gather(const struct job *job);
