/* Where things go on the screen. Pure geometry, which needs no terminal. */
#pragma once

#include <stdbool.h>

struct rect {
    int x, y, width, height; /* a height of 0: it has given way */
};

/* The parts of the first screen, from the top. */
enum area {
    AREA_HEADER,
    AREA_ENGINES,
    AREA_TOKENS,
    AREA_FINDING,
    AREA_OPS,
    AREA_THREADS,
    AREA_SYSCALLS,
    AREA_GPUS,
    AREA_REQUESTS,
    AREA_FOOTER,
    AREAS,
};

enum { TOKENS_ROWS = 3 }; /* a title and two rates */

/* On a shorter screen, the requests have only their own page. */
enum { REQUESTS_FROM_HEIGHT = 32 };

int layout_width(enum area area, int screen_width);

/* `wanted` is the rows that each area could fill. The area in focus gives way last. */
void layout_dashboard(struct rect areas[AREAS], int width, int height, const int wanted[AREAS],
                      enum area focus);

/* Any other page: returns what the header and the footer leave. */
struct rect layout_page(struct rect *header, struct rect *footer, int width, int height);

/* Shares a rectangle's rows evenly, giving none more than it wants while another wants more. */
void layout_stack(struct rect parts[], struct rect whole, const int wanted[], int count);
