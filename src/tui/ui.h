/* The state of the screen. It knows nothing of sources: what it wants of one goes in `requests`. */
#pragma once

#include "model/control.h"
#include "tui/engine_list.h"
#include "tui/log.h"
#include "tui/pane.h"
#include "tui/strip.h"
#include "view/tables.h"

enum pane_id {
    NO_PANE,
    PANE_OPS, /* these five take turns as the first screen's op panel */
    PANE_LAYERS,
    PANE_ROLES,
    PANE_TYPES,
    PANE_SPLIT,
    PANE_GPUS,
    PANE_THREADS,
    PANE_SYSCALLS,
    PANE_REQUESTS,
    PANE_CLIENTS,
    PANE_SLOWEST,
    PANE_TOKEN_TIME,
    PANE_TOKENS,
    PANE_SHARES,
    PANE_LAYER_STRIP,
    PANE_CORES,
    PANE_MEMORY_BARS,
    PANE_GAPS,
    PANE_ONE_OP,
    PANE_ONE_ROLE,
    PANE_ONE_THREAD,
    PANE_ONE_REQUEST,
    PANE_TENSORS,
    PANE_THREAD_SYSCALLS,
    PANE_FUNCTIONS,
    PANE_MEMORY,
    PANE_DEVICE,
    PANE_EVENTS,
    PANE_ROUTERS,
    PANE_EXPERTS,
    PANE_ENGINES, /* that could be watched */
    PANE_WATCHED,
    PANES,
};

enum page_id {
    PAGE_MAIN,
    PAGE_OP,
    PAGE_ROLE,
    PAGE_THREAD,
    PAGE_SYSCALL,
    PAGE_REQUESTS,
    PAGE_REQUEST,
    PAGE_SLOWEST,
    PAGE_TOKEN_TIME,
    PAGE_FUNCTIONS,
    PAGE_MEMORY,
    PAGE_DEVICE,
    PAGE_ROUTERS,
    PAGE_EXPERTS,
    PAGE_ENGINES,
    PAGE_FINDINGS,
    PAGE_LOG,
    PAGE_HELP,
    PAGES,
};

enum { PAGE_PANES = 14, FILTER_SIZE = 128 };

/* The row that a detail page is about. */
struct subject {
    char name[64], device[DEVICE_NAME_SIZE];
    uint64_t number;
};

enum request_flag {
    WANTS_RESET = 1,
    WANTS_TIMELINE = 2,
    WANTS_REPORT = 4,
    WANTS_INPUT = 8,
    WANTS_QUIT = 16
};

enum move_kind {
    MOVE_PAUSE, /* or go on */
    MOVE_SPEED, /* these three have the values of their controls */
    MOVE_STEP,
    MOVE_SEEK,
    MOVE_TO_END,      /* or to now */
    MOVE_TO_POSITION, /* `position_ns` */
    MOVE_TO_WALL,     /* `wall_ns`, by the clock as it was set at `position_ns` */
    MOVE_TO_TYPED,    /* `text` */
    MOVE_TO_FINDING,  /* value: the direction */
    MOVE_TO_SLOW,     /* likewise */
    MOVE_KINDS,
};

/* Through time. Each counts from where the one before has landed. */
struct move {
    enum move_kind kind;
    int64_t value;
    uint64_t position_ns, wall_ns; /* a position that is UNKNOWN is the one on the screen */
    bool has_engine;               /* to choose there */
    size_t engine_index;
    char text[FILTER_SIZE];
};

struct requests {
    LIST_OF(struct control) controls;
    LIST_OF(struct move) moves;
    unsigned flags;
};

struct ui_settings {
    const char *filter, *sort; /* to start with; either may be null */
    bool functions;            /* are sampled whether or not their page is open */
    bool follows;              /* the source is the service's history, in place of measuring */
    struct abilities can;      /* of the source that is shown */
};

/* A key in the footer, which a click presses. */
struct hint {
    struct rect rect;
    int code;
};

/* The figures that others are compared with. They outlast their engine. */
struct baseline {
    struct feed feed;
    bool is_set, totals;
};

/* What a screen that measures keeps up to date while it shows the past. */
struct present {
    struct engine_list engines;
    struct abilities can;
};

enum typing { TYPING_NOTHING, TYPING_FILTER, TYPING_TIME };

struct ui {
    struct ui_settings settings;
    struct engine_list engines;
    struct present present;
    struct strip strip;
    struct past_request visited; /* the last that was gone to, if it has `ended` */
    struct feed frozen;
    struct baseline baseline;
    struct log log;
    char status[64]; /* the source's own words */
    bool ended;
    bool is_past;     /* the screen has a now, and has left it */
    bool wants_strip; /* also while it measures and shows now */

    enum page_id page, back; /* Esc leads to the second */
    struct rect screen;      /* as last drawn */
    LIST_OF(struct hint) hints;
    enum pane_id focus, main_focus; /* the second while on another page */
    bool zoomed;                    /* the first screen has only the pane in focus */
    enum pane_id grouping;
    struct pane panes[PANES];
    struct subject subject;
    long scroll, last_scroll; /* of a page of text */
    int page_rows;

    bool pinned; /* to `phase`; otherwise the op panel follows the engine */
    enum phase phase;
    bool totals, paused, redraw;
    enum typing typing;
    char filter[FILTER_SIZE], typed_time[FILTER_SIZE];

    char message[2 * MESSAGE_SIZE];
    uint64_t message_until_ns;
    char failure[MESSAGE_SIZE]; /* stays up */

    struct requests requests;
};

struct document;
struct panel;

struct pane_class {
    const struct table_class *table;
    enum area area;       /* on the first screen */
    const char *nothing;  /* what it says with no rows, when the source has no reason to give */
    const char *sort_key; /* in place of the table's own; empty for none */
    struct detail {
        enum page_id page; /* where Enter leads */
        const char *key;   /* the column that says which row that is about */
    } detail;
    void (*picture)(const struct panel *panel, struct rect rect); /* draws it, if not as rows */
};

struct page {
    enum pane_id summary; /* one row about the subject, above the panes */
    enum pane_id panes[PAGE_PANES];
    const char *title; /* of a page of text, which has no panes */
    void (*write)(struct document *document, const struct ui *ui);
};

extern const struct pane_class pane_classes[PANES];
extern const struct page pages[PAGES];

void ui_init(struct ui *ui, const struct ui_settings *settings);
void ui_free(struct ui *ui);

/* Takes the lifetime's latest event. */
void ui_take(struct ui *ui, const struct lifetime *lifetime, const struct findings *findings);

/* For when the source starts again. The choice of an engine stays. */
void ui_forget(struct ui *ui);
void ui_land(struct ui *ui); /* once it has caught up again: that engine may not be there yet */

/* For a screen that measures. In between, ui_take is for the past, and the last for the source. */
void ui_enter_past(struct ui *ui);
void ui_leave_past(struct ui *ui);
void ui_take_present(struct ui *ui, const struct lifetime *lifetime,
                     const struct findings *findings);

bool ui_shows_now(const struct ui *ui);
bool ui_has_strip(const struct ui *ui);

/* Opens the request's story, and returns the move to the moment at which it ended. */
struct move ui_visit(struct ui *ui, const struct past_request *request);

/* The user's choice of the engine that the panels are about. */
void ui_choose(struct ui *ui, size_t place);
const struct feed *ui_live(const struct ui *ui); /* that one's */

bool ui_has_engines(const struct ui *ui); /* whether there is a row for each of several */
bool ui_can_inject(const struct ui *ui);  /* whether the source has offered to inject the hook */

/* The figures to show: the live ones, or those from when the screen was paused. */
const struct feed *ui_feed(const struct ui *ui);
enum phase ui_phase(const struct ui *ui);
struct tokens_row ui_tokens(const struct ui *ui);
const struct snapshot *ui_delta(const struct ui *ui); /* the interval, or the totals */
const struct finding_list *ui_findings(const struct ui *ui);

/* The baseline's. Where there is none, the first has no rows and the second no figures. */
const struct snapshot *ui_delta_before(const struct ui *ui);
struct tokens_row ui_tokens_before(const struct ui *ui);

/* A pane's place on the first screen. */
enum area ui_area(const struct ui *ui, enum pane_id pane);

/* Lists the page's panes, less its summary, and returns how many there are. */
size_t ui_panes(const struct ui *ui, enum pane_id panes[PAGE_PANES]);
enum pane_id ui_focused(const struct ui *ui);

/* The rows of a pane. With `age_ns`, also how long ago they were measured. */
struct scope ui_scope(const struct ui *ui, enum pane_id pane, uint64_t *age_ns);

/* Fills a table with all of a pane's rows, in the order of filling. */
void ui_fill_table(const struct ui *ui, enum pane_id pane, struct table *table);

/* The panes point into the feed: call this between any change to it and any use of them. */
void ui_fill(struct ui *ui);

void ui_open(struct ui *ui, enum page_id page);
void ui_request(struct ui *ui, enum control_kind kind, int64_t value);
NEVER_NULL struct move *ui_move(struct ui *ui, enum move_kind kind, int64_t value);
PRINTF_LIKE(2) void ui_tell(struct ui *ui, const char *format, ...);
