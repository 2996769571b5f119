/* Where things go on the screen. Pure geometry, which needs no terminal. */
#pragma once

#include <stdbool.h>

struct rect {
    int x, y, width, height; /* a height of 0: it has given way */
};

bool rect_holds(struct rect rect, int x, int y);

/* These cut rows off the top or the bottom of `from`, and return them. */
struct rect rect_take(struct rect *from, int rows);
struct rect rect_take_last(struct rect *from, int rows);

/* Less so many columns on each side. */
struct rect rect_inset(struct rect rect, int columns);

/* The parts of the first screen. In each column they come in this order, from the top. */
enum area {
    AREA_HEADER,
    AREA_STRIP,
    AREA_ENGINES,
    AREA_FINDING,
    AREA_SERVED, /* the requests, if they have clients; otherwise they are in AREA_REQUESTS */
    AREA_TOKENS,
    AREA_OPS,
    AREA_TOKEN_TIME,
    AREA_SHARES,
    AREA_LAYERS,
    AREA_ROLES,
    AREA_CORES,
    AREA_THREADS,
    AREA_SYSCALLS,
    AREA_GPUS,
    AREA_MEMORY,
    AREA_REQUESTS,
    AREA_CLIENTS,
    AREA_GAPS,
    AREA_FOOTER,
    AREAS,
};

enum {
    TOKENS_ROWS = 3,           /* a title and two rates */
    REQUESTS_FROM_HEIGHT = 32, /* a shorter screen has the four panels, a GPU's and AREA_SERVED */
    ANY_ROWS = 10000,          /* what a graph wants */
};

/* Whether panels have a box round them, and not only a rule above. */
bool layout_is_boxed(struct rect screen);

/* 0 if a screen of this size has no place for the area. */
int layout_width(enum area area, struct rect screen);

/* `wanted` is the rows that each area could fill, with its title but with no box. The area in focus
 * gives way last. */
void layout_dashboard(struct rect areas[AREAS], struct rect screen, const int wanted[AREAS],
                      enum area focus);

/* Shares a rectangle's rows evenly, giving none more than it wants while another wants more. */
void layout_stack(struct rect parts[], struct rect whole, const int wanted[], int count);
