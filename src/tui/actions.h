/* What the keys do. `which` is the place of the code that was pressed in its entry of `keys`. */
#pragma once

#include "tui/ui.h"

typedef void action(struct ui *ui, int which);

action act_back, act_enter, act_panel, act_row, act_page, act_end;
action act_sort, act_invert, act_filter, act_group, act_phase, act_totals, act_reset, act_pause;
action act_step, act_seek, act_speed;
action act_help, act_findings, act_requests, act_functions, act_device, act_experts, act_log,
    act_engines, act_next_engine, act_busiest;
action act_zoom, act_baseline, act_token_time, act_save_panel, act_report;
action act_inject, act_input, act_snapshot, act_timeline, act_redraw, act_quit;

/* Whether the screen has a row for each of several. */
bool act_has_engines(const struct ui *ui);

/* Whether the source has offered to inject the hook. */
bool act_can_inject(const struct ui *ui);

/* Whether the pane in focus is a table. */
bool act_has_rows(const struct ui *ui);

/* Whether Enter leads anywhere from the pane in focus. */
bool act_has_detail(const struct ui *ui);
