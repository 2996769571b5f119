#include "measure/slots.h"

#include <byteswap.h>
#include <string.h>

#include "util/text.h"

enum { BACKEND_OPENVINO = BACKEND_VULKAN + 1 };

/* The first eight bytes of each back end's GUID, as written in ggml. */
static const struct {
    const char *name;
    uint64_t guid;
} backends[] = {
    [BACKEND_CPU] = { "CPU", 0xaa67c74396e6a38a },
    [BACKEND_BLAS] = { "BLAS", 0x12a8aef4c01e6197 },
    [BACKEND_VULKAN] = { "Vulkan", 0xb8f74f86403ce102 },
    [BACKEND_OPENVINO] = { "OPENVINO", 0x12a8aef4c01e6197 },
    { "CUDA", 0x2cdde81c65b36573 }, /* also under ROCm and MUSA */
    { "SYCL", 0x5805138fcd3a619d },
    { "OpenCL", 0xdee070a2734e4dbc },
    { "Hexagon", 0x7b57dcafde121d49 },
    { "CANN", 0xa194afacbd4f4734 },
    { "RPC", 0x99685b6cd2833d24 },
    { "WebGPU", 0x67c7a4b178744f51 },
    { META_DEVICE, 0xf10e34cf9c6f43cb },
};

static const char *const views[] = { "NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE" };

static void assign_backends(struct slots *slots, struct settings *settings,
                            const struct engine *engine)
{
    for (size_t i = 0; i < BACKEND_SLOTS; i++) {
        bool known = i < COUNT_OF(backends);
        settings->backends[i] = known ? bswap_64(backends[i].guid) : UINT64_MAX;
        settings->backend_initials[i] = known ? INITIALS(backends[i].name) : UINT32_MAX;
        TEXT_FORMAT(slots->names[FIRST_BACKEND + i], "[%s]", known ? backends[i].name : "back end");
    }
    /* OpenVINO has BLAS's GUID, and the first that fits counts. */
    FOR_EACH (file, engine->files)
        if (file->mapped && file->library.has_openvino)
            settings->backends[BACKEND_BLAS] = UINT64_MAX;
}

static uint32_t assign_kinds(struct slots *slots, const struct name_table *ops, const char *op,
                             const struct name_table *kinds, uint32_t first, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        TEXT_FORMAT(slots->names[first + i], i < kinds->count ? "%s:%s" : "%s", op, kinds->at[i]);
    return names_find(ops, op);
}

/* A probe knows a fusion by its first op, so fusions that start alike share a row. */
static void assign_fused(struct slots *slots, struct settings *settings,
                         const struct engine *engine)
{
    const struct name_table *ops = &engine->vocabulary->ops;
    uint32_t first_ops[FUSED_SLOTS], count = 0;
    memset(first_ops, 0xff, sizeof first_ops);
    FOR_EACH (file, engine->files) {
        for (size_t i = 0; i < FUSED_SLOTS && file->library.fused[i][0]; i++) {
            char name[OP_NAME_SIZE];
            uint32_t op = names_fuse(ops, file->library.fused[i], name, sizeof name), slot = 0;
            while (slot < count && first_ops[slot] != op)
                slot++;
            if (op == NO_OP || slot == FUSED_SLOTS)
                continue;
            if (slot < count && strcmp(slots->names[FIRST_FUSED + slot], name) != 0)
                TEXT_FORMAT(name, "%s+...", ops->at[op]);
            TEXT_SET(slots->names[FIRST_FUSED + slot], name);
            first_ops[slot] = op;
            count += slot == count;
        }
    }
    memcpy(settings->fused, first_ops, sizeof first_ops);
}

/* Two copies of llama in one process may differ, and then neither's offsets are safe to go by. */
static void assign_members(struct settings *settings, const struct engine *engine)
{
    for (size_t i = 0; i < MEMBERS; i++) {
        uint32_t offset = NO_MEMBER;
        bool differs = false;
        FOR_EACH (file, engine->files) {
            if (!file->mapped || file->library.members[i] == NO_MEMBER)
                continue;
            differs |= offset != NO_MEMBER && offset != file->library.members[i];
            offset = file->library.members[i];
        }
        settings->members[i] = differs ? NO_MEMBER : offset;
    }
}

void slots_assign(struct slots *slots, struct settings *settings, const struct engine *engine)
{
    const struct vocabulary *words = engine->vocabulary;
    assign_backends(slots, settings, engine);
    settings->expects_steps = !!(engine->sites & (SITE_BIT(SITE_SCHED) | SITE_BIT(SITE_CALL_END)));
    assign_members(settings, engine);
    if (!words || engine->layout == LAYOUT_UNKNOWN) {
        settings->op_count = 0;
        return;
    }
    for (uint32_t op = 0; op < OP_SLOTS - 1; op++)
        TEXT_SET(slots->names[op], words->ops.at[op]);
    const struct name_table *ops = &words->ops;
    settings->unary = assign_kinds(slots, ops, "UNARY", &words->unary, FIRST_UNARY, UNARY_SLOTS);
    settings->glu = assign_kinds(slots, ops, "GLU", &words->glu, FIRST_GLU, GLU_SLOTS);
    settings->get_rows = names_find(ops, "GET_ROWS");
    settings->set_rows = names_find(ops, "SET_ROWS");
    settings->rope = names_find(ops, "ROPE");
    settings->scale = names_find(ops, "SCALE");
    settings->soft_max = names_find(ops, "SOFT_MAX");
    settings->flash_attention = names_find(ops, "FLASH_ATTN_EXT");
    settings->mul_mat = names_find(ops, "MUL_MAT");
    settings->mul_mat_id = names_find(ops, "MUL_MAT_ID");
    assign_fused(slots, settings, engine);
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        uint32_t op = names_find(ops, views[i]);
        if (op < OP_SLOTS)
            settings->empty_ops[op / 64] |= UINT64_C(1) << op % 64;
    }
    settings->op_count = ops->count;
}

static const char *name_of(const struct slots *slots, uint32_t slot)
{
    return slot < FIRST_DEVICE && slots->names[slot][0] ? slots->names[slot] : "(other)";
}

static void identify_on_device(const struct slots *slots, struct device_op op,
                               struct op_identity *identity)
{
    text_clean(identity->device, sizeof identity->device, op.device, sizeof op.device);
    TEXT_SET(identity->name, op.parts[0] ? name_of(slots, op.parts[0]) : IDLE_OP);
    for (int i = 1; i < FUSED_PARTS && op.parts[i]; i++)
        TEXT_FORMAT(identity->name, "%s+%s", identity->name, name_of(slots, op.parts[i]));
    if (op.has_more_parts)
        TEXT_FORMAT(identity->name, "%s+...", identity->name);
}

/* Where the hand-over cannot be probed, a survey names the back end after a graph or two. */
uint32_t slots_resolve(const struct tally *tally, uint32_t slot)
{
    if (slot != FIRST_BACKEND + BACKEND_SLOTS - 1 || tally->totals.hits[SITE_SPLIT])
        return slot;
    for (size_t i = 0; i < CONTEXTS; i++)
        for (uint32_t backend = BACKEND_VULKAN; backend < COUNT_OF(backends); backend++)
            if (tally->contexts[i].survey.device == INITIALS(backends[backend].name))
                return FIRST_BACKEND + backend;
    return slot;
}

struct op_identity slots_identify(const struct slots *slots, const struct tally *tally,
                                  uint32_t slot)
{
    struct op_identity identity = { "", CPU_DEVICE };
    slot = slots_resolve(tally, slot);
    uint32_t backend = slot - FIRST_BACKEND;
    TEXT_SET(identity.name, name_of(slots, slot));
    if (slot == SLOT_BETWEEN)
        identity = (struct op_identity){ BETWEEN_OP, NO_DEVICE };
    else if (slot >= SLOT_OVERFLOW)
        TEXT_SET(identity.device, "(GPUs)");
    else if (slot >= FIRST_DEVICE)
        identify_on_device(slots, tally->device_ops[slot - FIRST_DEVICE], &identity);
    else if (slot > FIRST_BACKEND + BACKEND_BLAS)
        TEXT_SET(identity.device, backend < COUNT_OF(backends) ? backends[backend].name : "");
    return identity;
}
