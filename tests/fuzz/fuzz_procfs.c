/* The readers of procfs lines and of tensor names. */
#include <stdlib.h>
#include <string.h>

#include "measure/estimate/node_names.h"
#include "sensors/syscalls.h"
#include "target/maps.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void expect_clean(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ')
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = memcpy(xcalloc(size + 1, 1), data, size), role[48];
    struct proc_stat stat;
    if (proc_stat_parse(text, &stat))
        expect_clean(stat.name);
    proc_labelled(text, "VmLib:");
    syscall_parse(text);
    mapping_parse(text, &(struct mapping){ 0 });
    free(text);

    struct node node = { 0 };
    memcpy(node.name, data, MIN(size, sizeof node.name));
    memcpy(node.weight, data + size / 2, MIN(size / 2, sizeof node.weight));
    node_layer(&node);
    node_role(&node, "ADD", role, sizeof role);
    expect_clean(role);
    return 0;
}
