/* A command line that can be changed flag by flag, and shown without its secrets. */
#pragma once

#include "model/flags.h"
#include "util/list.h"

typedef LIST_OF(char *) word_list; /* owns them */

void words_add(word_list *words, const char *word);
void words_free(word_list *words);
bool word_is_variable(const char *word); /* NAME=VALUE */

/* Zeroed, it is empty. */
struct command {
    word_list variables; /* NAME=VALUE, to be added to the environment */
    word_list words;
    size_t first_flag; /* the words before are the program and what runs it, such as taskset */
    enum dialect dialect;
};

/* `words` ends with a null. The dialect is of the first known program among them. */
void command_init(struct command *command, char *const *words);
void command_parse(struct command *command, const char *line);     /* of words_quote */
void command_copy(struct command *to, const struct command *from); /* `to` may be in use */
void command_free(struct command *command);
bool command_is_same(const struct command *one, const struct command *other);

/* False if a quote is left open. */
bool change_is_whole(const char *change);

/* A change is leading NAME=VALUEs and then flags, split as a shell would but with nothing expanded.
 * Each takes the place of those that decide the same, or else is added. */
void command_apply(struct command *command, const char *change);

/* Puts a program that runs it, such as taskset, before its words. */
void command_run_by(struct command *command, const char *program, const char *argument);

/* Takes out its flags and variables. Returns whether there were any. */
bool command_remove(struct command *command, enum setting setting);

/* Its last flag's value, that flag itself if it has none, its variable's value, or null. */
const char *command_value(const struct command *command, enum setting setting);

/* Appends the words that would run it, beginning with env if it has variables. In the place of each
 * secret or prompt is a mask such as <your-api-key>. A mask stays as it is. */
void command_mask(const struct command *command, word_list *shown);

/* For another's command, of a known dialect: masks every value that is not known to be harmless. */
void command_hide(struct command *command);

/* Whether it may depend on the folder that it is run in. */
bool command_has_relative_path(const struct command *command);

/* Overwrites what command_mask would hide, wherever the text has it. */
void command_mask_in(const struct command *command, char *text);

/* These two give one clean line to paste into a shell, which the caller frees. A mask is left
 * unquoted, so that the shell refuses the line until it is filled in. */
NEVER_NULL char *words_quote(const word_list *shown);
NEVER_NULL char *change_quote(enum dialect dialect, const char *change); /* and masks it */
