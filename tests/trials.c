/* trials STANDIN UNIT_US...: runs the stand-in engine at each speed, in a session of its own, and
 * compares each run with the one before. */
#include <stdio.h>
#include <stdlib.h>

#include "app/run_list.h"
#include "view/comparison.h"

int main(int argc, char **argv)
{
    run_list *trials = xcalloc((size_t)argc, sizeof *trials);
    for (int i = 2; i < argc; i++) {
        const struct options options = {
            .measure = { .command =
                             (char *[]){ argv[1], "--steps", "30", "--unit-us", argv[i], NULL },
                         .interval_ms = 100,
                         .overhead_pct = 1,
                         .bandwidth_gb_per_s = 10 },
            .format = FORMAT_NONE,
        };
        if (!run_list_collect(&trials[i], &options, argv[i]))
            exit(EXIT_FAILURE);
        printf("%s: %.0f tokens\n", argv[i], trials[i].at->summary.phases[PHASE_DECODE].tokens);
    }
    for (int i = 3; i < argc; i++) {
        struct comparison comparison;
        comparison_fill(&comparison, (const char *[]){ argv[i - 1], argv[i] },
                        &trials[i - 1].at->summary, &trials[i].at->summary, NULL);
        const struct change_row *decode = table_row(&comparison.tables[COMPARED_TOKENS], 0);
        printf("%s after %s: %s\n", argv[i], argv[i - 1], decode->verdict);
        comparison_free(&comparison);
    }
    for (int i = 2; i < argc; i++)
        run_list_free(&trials[i]);
    free(trials);
    return EXIT_SUCCESS;
}
