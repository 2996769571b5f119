#include "sensors/products.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "util/list.h"

enum { TURNS = 2048 };

/* They are in assembly, so that no compiler option changes them. Each turn adds to SUMS registers,
 * named \i, which hides the instruction's latency. All are zero, as that draws the least power, and
 * so gives the highest clock. */
/* clang-format off */
#ifdef __x86_64__
enum { SUMS = 13 };
#define LOOP(name, clear, step, end) \
    static void name(void) \
    { \
        unsigned turns = TURNS; \
        __asm__ volatile(".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" clear "\n.endr\n" \
                         ".p2align 6\n1:\n" \
                         ".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12\n" step "\n.endr\n" \
                         "dec %0\njnz 1b\n" end \
                         : "+r"(turns) : \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"); \
    }
#define SSE(name, step) LOOP(name, "pxor %%xmm\\i, %%xmm\\i", step, "")
#define AVX(name, step) LOOP(name, "vpxor %%xmm\\i, %%xmm\\i, %%xmm\\i", step, "vzeroupper")

SSE(ssse3, "movdqa %%xmm14, %%xmm13\n pmaddubsw %%xmm15, %%xmm13\n paddw %%xmm13, %%xmm\\i")
AVX(avx2, "vpmaddubsw %%ymm15, %%ymm14, %%ymm13\n vpaddw %%ymm13, %%ymm\\i, %%ymm\\i")
AVX(avx_vnni, "%{vex%} vpdpbusd %%ymm15, %%ymm14, %%ymm\\i")
AVX(avx512_bw, "vpmaddubsw %%zmm15, %%zmm14, %%zmm13\n vpaddw %%zmm13, %%zmm\\i, %%zmm\\i")
AVX(avx512_vnni, "vpdpbusd %%zmm15, %%zmm14, %%zmm\\i")
SSE(sse, "movaps %%xmm14, %%xmm13\n mulps %%xmm15, %%xmm13\n addps %%xmm13, %%xmm\\i")
AVX(avx, "vmulps %%ymm15, %%ymm14, %%ymm13\n vaddps %%ymm13, %%ymm\\i, %%ymm\\i")
AVX(fma3, "vfmadd231ps %%ymm15, %%ymm14, %%ymm\\i")
AVX(avx512_f, "vfmadd231ps %%zmm15, %%zmm14, %%zmm\\i")
AVX(avx512_bf16, "vdpbf16ps %%zmm15, %%zmm14, %%zmm\\i")

/* Clang 14 has no name for it. */
static bool has_avx_vnni(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid_count(7, 1, &a, &b, &c, &d) &&
           a & bit_AVXVNNI;
}
#else
enum { SUMS = 22 };
#define SUM_LIST "0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
#define LOOP(name, step) \
    static void name(void) \
    { \
        unsigned long turns = TURNS; \
        __asm__ volatile(".arch armv8.6-a+fp16\n" \
                         ".irp i," SUM_LIST ",30,31\nmovi v\\i\\().16b, 0\n.endr\n1:\n" \
                         ".irp i," SUM_LIST "\n" step "\n.endr\n" \
                         "subs %0, %0, 1\nb.ne 1b" \
                         : "+r"(turns) : \
                         : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", \
                           "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", \
                           "v28", "v29", "v30", "v31"); \
    }

LOOP(neon_int8, "smlal v\\i\\().8h, v30.8b, v31.8b")
LOOP(dot_product, "sdot v\\i\\().4s, v30.16b, v31.16b")
LOOP(i8mm, "smmla v\\i\\().4s, v30.16b, v31.16b")
LOOP(neon_float, "fmla v\\i\\().4s, v30.4s, v31.4s")
LOOP(fp16, "fmla v\\i\\().8h, v30.8h, v31.8h")
LOOP(bf16, "bfmmla v\\i\\().4s, v30.8h, v31.8h")
#endif
/* clang-format on */

size_t product_loops(struct product_loop loops[MOST_PRODUCT_LOOPS])
{
    const struct {
        const char *name;
        void (*run)(void);
        unsigned products; /* of one instruction */
        bool is_float, is_present;
    } all[] = {
#ifdef __x86_64__
        { "SSSE3", ssse3, 16, false, __builtin_cpu_supports("ssse3") },
        { "AVX2", avx2, 32, false, __builtin_cpu_supports("avx2") },
        { "AVX-VNNI", avx_vnni, 32, false, has_avx_vnni() },
        { "AVX-512", avx512_bw, 64, false, __builtin_cpu_supports("avx512bw") },
        { "AVX-512 VNNI", avx512_vnni, 64, false, __builtin_cpu_supports("avx512vnni") },
        { "SSE", sse, 4, true, true },
        { "AVX", avx, 8, true, __builtin_cpu_supports("avx") },
        { "FMA", fma3, 8, true, __builtin_cpu_supports("fma") },
        { "AVX-512", avx512_f, 16, true, __builtin_cpu_supports("avx512f") },
        { "AVX-512 BF16", avx512_bf16, 32, true, __builtin_cpu_supports("avx512bf16") },
#else
        { "NEON", neon_int8, 8, false, true },
        { "dot product", dot_product, 16, false, getauxval(AT_HWCAP) & HWCAP_ASIMDDP },
        { "i8mm", i8mm, 32, false, getauxval(AT_HWCAP2) & HWCAP2_I8MM },
        { "NEON", neon_float, 4, true, true },
        { "FP16", fp16, 8, true, getauxval(AT_HWCAP) & HWCAP_ASIMDHP },
        { "BF16", bf16, 16, true, getauxval(AT_HWCAP2) & HWCAP2_BF16 },
#endif
    };
    _Static_assert(COUNT_OF(all) <= MOST_PRODUCT_LOOPS, "room for each");
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i].is_present)
            loops[count++] =
                (struct product_loop){ all[i].name, all[i].is_float,
                                       2 * all[i].products * SUMS * TURNS, all[i].run };
    return count;
}
