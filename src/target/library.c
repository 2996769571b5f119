#include "target/library.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "target/stripped.h"
#include "util/text.h"

enum { MAX_FUNCTIONS = 128 };

#define PROBE(name, at_entry, at_exit) { #name, at_entry, at_exit },
#define LEAVE_ALONE(name, at_entry, at_exit) { #name, NO_SITE, NO_SITE },
static const struct probed {
    const char *name;
    int at_entry, at_exit;
} probed[] = { OBSERVED_FUNCTIONS(PROBE, PROBE, LEAVE_ALONE) };

static const struct {
    const char *function, *engine;
} engine_signatures[] = {
    { "llamaProgressCallback", "ollama" },
    { "llama_decode", "llama.cpp" },
    { "whisper_full", "whisper.cpp" },
};

#define CPU_ACCESSOR "ggml_get_type_traits_cpu"

static const char *const accessors[] = {
    CPU_ACCESSOR,           "ggml_op_name",   "ggml_unary_op_name",
    "ggml_glu_op_name",     "ggml_type_name", "ggml_get_name",
    "ggml_tensor_overhead", "ggml_version",   "ggml_commit",
};

static const char *const member_accessors[MEMBERS] = {
    [MEMBER_CONTEXT_SIZE] = "_ZNK13llama_context5n_ctxEv",
    [MEMBER_SLOT_SIZE] = "_ZNK13llama_context9n_ctx_seqEv",
    [MEMBER_BATCH] = "_ZNK13llama_context7n_batchEv",
    [MEMBER_MICRO_BATCH] = "_ZNK13llama_context8n_ubatchEv",
    [MEMBER_SLOTS] = "_ZNK13llama_context9n_seq_maxEv",
    [MEMBER_WINDOW] = "llama_model_n_swa",
    [MEMBER_MODEL] = "_ZNK13llama_context9get_modelEv",
    [MEMBER_MEMORY] = "_ZNK13llama_context10get_memoryEv",
};

static const char fused_prefix[] = "ggml_compute_forward_", fused_suffix[] = "_fused";
static const char feature_prefix[] = "ggml_cpu_has_";

struct function {
    char name[112];
    struct symbol symbol;
};

struct inspection {
    struct library *library;
    struct image *image;
    LIST_OF(struct function) functions;
    instruction_list code;
    bool has_more; /* of ggml or llama than the functions that we probe */
};

static const struct function *find(const struct inspection *inspection, const char *name)
{
    FOR_EACH (function, inspection->functions)
        if (strcmp(function->name, name) == 0)
            return function;
    return NULL;
}

static bool is_fused(const char *name)
{
    return text_starts_with(name, fused_prefix) &&
           text_ends_with(name + strlen(fused_prefix), fused_suffix);
}

static bool is_probed(const char *name)
{
    bool found = is_fused(name);
    for (size_t i = 0; i < COUNT_OF(probed); i++)
        found |= strcmp(name, probed[i].name) == 0;
    return found;
}

static bool is_wanted(const char *name)
{
    bool wanted = is_probed(name) || text_starts_with(name, feature_prefix);
    for (size_t i = 0; i < COUNT_OF(accessors); i++)
        wanted |= strcmp(name, accessors[i]) == 0;
    for (size_t i = 0; i < MEMBERS; i++)
        wanted |= strcmp(name, member_accessors[i]) == 0;
    return wanted;
}

static bool is_device_backend(const char *name)
{
    static const char *const on_cpu[] = { "cpu_reg", "blas_reg", "dev_backend_reg" };
    if (!text_starts_with(name, "ggml_backend_") || !text_ends_with(name, "_reg"))
        return false;
    for (size_t i = 0; i < COUNT_OF(on_cpu); i++)
        if (text_ends_with(name, on_cpu[i]))
            return false;
    return true;
}

static void collect(const struct symbol *symbol, void *context)
{
    struct inspection *inspection = context;
    if (strnlen(symbol->name, sizeof inspection->functions.at->name) ==
        sizeof inspection->functions.at->name)
        return;
    for (size_t i = 0; i < COUNT_OF(engine_signatures); i++)
        if (strcmp(symbol->name, engine_signatures[i].function) == 0 &&
            inspection->library->engine != engine_signatures[0].engine)
            inspection->library->engine = engine_signatures[i].engine;
    inspection->has_more |=
        (text_starts_with(symbol->name, "ggml_") || text_starts_with(symbol->name, "llama_")) &&
        !is_probed(symbol->name);
    inspection->library->exports_ops |=
        symbol->is_exported && strcmp(symbol->name, OP_FUNCTION) == 0;
    inspection->library->has_device |= is_device_backend(symbol->name);
    inspection->library->has_openvino |= strcmp(symbol->name, "ggml_backend_openvino_reg") == 0;
    if (!is_wanted(symbol->name) || find(inspection, symbol->name) ||
        inspection->functions.count == MAX_FUNCTIONS)
        return;
    struct function *function = LIST_ADD(inspection->functions);
    TEXT_SET(function->name, symbol->name);
    function->symbol = (struct symbol){ .address = symbol->address, .size = symbol->size };
}

static bool decode(struct inspection *inspection, const char *name)
{
    const struct function *function = find(inspection, name);
    return function && code_read(inspection->image, &function->symbol, &inspection->code);
}

static void add_site(struct inspection *inspection, int kind, const struct instruction *at)
{
    struct site site = { .kind = kind, .cheap = at->emulated };
    if (!image_offset_of(inspection->image, at->address, &site.offset))
        return;
    FOR_EACH (known, inspection->library->sites)
        if (known->offset == site.offset)
            return;
    *LIST_ADD(inspection->library->sites) = site;
}

/* A start is of no use without its end. */
static void add_sites(struct inspection *inspection, const struct probed *function)
{
    instruction_list exits = { 0 };
    if (!decode(inspection, function->name))
        return;
    if (function->at_exit != NO_SITE)
        code_exits(&inspection->code, function->at_exit == SITE_TEXT, &exits);
    if (function->at_entry != NO_SITE && (exits.count || function->at_exit == NO_SITE))
        add_site(inspection, function->at_entry, code_entry(&inspection->code));
    FOR_EACH (place, exits)
        add_site(inspection, function->at_exit, place);
    LIST_FREE(exits);
}

static void add_fused(struct inspection *inspection)
{
    size_t count = 0;
    FOR_EACH (function, inspection->functions) {
        if (!is_fused(function->name) || count == FUSED_SLOTS)
            continue;
        const char *parts = function->name + strlen(fused_prefix);
        text_clean(inspection->library->fused[count++], NAME_SIZE, parts,
                   strlen(parts) - strlen(fused_suffix));
        add_sites(inspection, &(struct probed){ function->name, SITE_FUSED, NO_SITE });
    }
}

static bool read_table(struct inspection *inspection, const char *accessor, const char *first,
                       const char *second, struct name_table *table)
{
    return decode(inspection, accessor) &&
           names_read(inspection->image, &inspection->code, first, second, table);
}

static void read_vocabulary(struct inspection *inspection)
{
    struct vocabulary *vocabulary = xcalloc(1, sizeof *vocabulary);
    if (!read_table(inspection, "ggml_op_name", "NONE", NULL, &vocabulary->ops)) {
        free(vocabulary);
        return;
    }
    read_table(inspection, "ggml_unary_op_name", "ABS", NULL, &vocabulary->unary);
    read_table(inspection, "ggml_glu_op_name", "REGLU", NULL, &vocabulary->glu);
    read_table(inspection, "ggml_type_name", "f32", "f16", &vocabulary->types);
    inspection->library->vocabulary = vocabulary;
}

/* A member added to struct ggml_tensor moves its name or changes its size. */
static void check_layout(struct inspection *inspection)
{
    static const struct {
        const char *accessor;
        uint64_t expected;
    } checks[] = {
        { "ggml_get_name", TENSOR_NAME },
        { "ggml_tensor_overhead", OBJECT_HEADER_SIZE + TENSOR_SIZE },
    };
    enum layout *layout = &inspection->library->layout;
    for (size_t i = 0; i < COUNT_OF(checks) && *layout != LAYOUT_UNKNOWN; i++) {
        uint64_t value;
        if (decode(inspection, checks[i].accessor) && code_constant(&inspection->code, &value))
            *layout = value == checks[i].expected ? LAYOUT_KNOWN : LAYOUT_UNKNOWN;
    }
}

static void read_members(struct inspection *inspection)
{
    for (size_t i = 0; i < MEMBERS; i++) {
        uint64_t offset;
        bool is_known = decode(inspection, member_accessors[i]) &&
                        code_member(&inspection->code, &offset) && offset < NO_MEMBER;
        inspection->library->members[i] = is_known ? (uint32_t)offset : NO_MEMBER;
    }
}

static void read_string(struct inspection *inspection, const char *accessor, char text[NAME_SIZE])
{
    uint64_t address;
    memset(text, 0, NAME_SIZE);
    if (decode(inspection, accessor) && code_address(&inspection->code, &address))
        image_read(inspection->image, address, text, NAME_SIZE - 1);
}

static void read_version(struct inspection *inspection)
{
    char version[NAME_SIZE], commit[NAME_SIZE];
    read_string(inspection, "ggml_version", version);
    read_string(inspection, "ggml_commit", commit);
    /* ollama's copy says 0.0.0. */
    bool numbered = version[0] && strcmp(version, "0.0.0") != 0;
    TEXT_SET(inspection->library->version, numbered                    ? version
                                           : strcmp(commit, "unknown") ? commit
                                                                       : "");
}

static void read_features(struct inspection *inspection)
{
    char *simd = inspection->library->simd;
    size_t asked = 0, answered = 0;
    FOR_EACH (function, inspection->functions) {
        uint64_t has;
        if (!text_starts_with(function->name, feature_prefix))
            continue;
        asked++;
        if (!decode(inspection, function->name) || !code_constant(&inspection->code, &has))
            continue;
        answered++;
        if (has)
            text_format(simd, sizeof inspection->library->simd, "%s%s%s", simd, *simd ? " " : "",
                        function->name + strlen(feature_prefix));
    }
    /* Some arm64 builds decide at run time, and half a list would read as features that lack. */
    if (answered < asked || (asked && !*simd))
        TEXT_SET(inspection->library->simd, answered < asked ? "" : "none");
}

/* It only indexes a table, so no optimiser would put its argument on the stack. */
static void check_optimisation(struct inspection *inspection)
{
    if (!decode(inspection, CPU_ACCESSOR))
        return;
    FOR_EACH (instruction, inspection->code) {
        uint32_t bytes = 0;
        image_read(inspection->image, instruction->address, &bytes, MIN(instruction->size, 4));
        inspection->library->is_unoptimised |=
            image_machine(inspection->image) == EM_X86_64
                ? (bytes & 0xffff) == 0x7d89          /* mov %edi, N(%rbp) */
                : (bytes & 0xffc003ff) == 0xb90003e0; /* str w0, [sp, N] */
    }
}

void library_inspect(struct library *library, struct image *image, bool is_program)
{
    struct inspection inspection = { .library = library, .image = image };
    image_extent(image, &library->base, &library->extent);
    if (image_mentions(image, "ggml_") || image_mentions(image, engine_signatures[0].function))
        image_functions(image, collect, &inspection);
    if (is_program && !inspection.functions.count && !library->engine)
        library->is_stripped = stripped_functions(image, collect, &inspection);
    /* A library with nothing else is a hook that passes them on: probing it would count twice. */
    if (!inspection.has_more && !is_program) {
        inspection.functions.count = 0;
        library->engine = NULL;
    }
    /* Where the methods are probed, the C functions would only tell of each call again. */
    bool has_methods = find(&inspection, LLAMA_CONTEXT_DECODE);
    for (size_t i = 0; i < COUNT_OF(probed); i++)
        if (!has_methods || probed[i].at_entry != SITE_CALL || probed[i].name[0] == '_')
            add_sites(&inspection, &probed[i]);
    add_fused(&inspection);
    read_vocabulary(&inspection);
    check_layout(&inspection);
    read_members(&inspection);
    read_version(&inspection);
    read_features(&inspection);
    check_optimisation(&inspection);
    LIST_FREE(inspection.functions);
    LIST_FREE(inspection.code);
}

bool library_has_ggml(const struct library *library)
{
    return library->sites.count || library->vocabulary || library->engine || library->has_device ||
           library->is_stripped;
}

void library_free(struct library *library)
{
    LIST_FREE(library->sites);
    free(library->vocabulary);
    *library = (struct library){ 0 };
}
