/* The folders in which ggmltop keeps files from one run to the next. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* In the order in which to try them. */
enum folder_place { IN_CACHE, ON_PHONE, BESIDE_US, FOLDER_PLACES };

/* Makes it if need be. False unless it is ours, and no one else can write to it. */
bool own_folder(enum folder_place place, char folder[PATH_MAX]);
