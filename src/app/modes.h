/* The things that main() can do. Each returns the exit status, and has told of any failure. */
#pragma once

#include "app/options.h"

enum { EXIT_SLOWER = 3 }; /* than --max-slowdown allows */

int screen_run(const struct options *options);
int batch_run(const struct options *options); /* -l, -c, -J and -L */
int diff_run(const struct options *options);
int slowest_run(const struct options *options);
int trials_run(const struct options *options); /* --try, --tune and several loads */
int check_run(const struct options *options);
int serve_run(void); /* its options come over the connection */
