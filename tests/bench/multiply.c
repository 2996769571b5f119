/* multiply THREADS KIND INSTRUCTIONS: prints the Gop/s of so many threads in a plain loop of the
 * instructions that ggmltop --check names. KIND is int8 or float. It shares no code or method with
 * ggmltop's own measurement, which is held against it: the compiler writes these loops, their
 * numbers are not zero, and they are timed whole. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUMS = 12, TURNS = 10000000, PASSES = 10, MOST_THREADS = 256 };

/* The empty asm keeps the compiler from doing a product only once. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): it defines a function */
#define LOOP(name, features, sum_type, type, step) \
    __attribute__((target(features))) static void *name(void *unused) \
    { \
        sum_type sums[SUMS]; \
        type a, b; \
        memset(sums, 0, sizeof sums); \
        memset(&a, 0x3c, sizeof a); \
        memset(&b, 0x3b, sizeof b); \
        for (int turn = 0; turn < TURNS; turn++) \
            _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++) { \
                sum_type sum = sums[i]; \
                __asm__ volatile("" : VECTOR(a), VECTOR(sum)); \
                sums[i] = step; \
            } \
        return unused; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#ifdef __x86_64__
#include <immintrin.h>
#define VECTOR "+x"
/* Sums have the type of their elements, as GCC would copy each __m512i at each turn. */
LOOP(avx2, "avx2", __v16hi, __m256i, sum + (__v16hi)_mm256_maddubs_epi16(a, b))
LOOP(avx_vnni, "avxvnni", __v8si, __m256i, (__v8si)_mm256_dpbusd_avx_epi32((__m256i)sum, a, b))
LOOP(avx512_bw, "avx512bw", __v32hi, __m512i, sum + (__v32hi)_mm512_maddubs_epi16(a, b))
LOOP(avx512_vnni, "avx512vnni", __v16si, __m512i, (__v16si)_mm512_dpbusd_epi32((__m512i)sum, a, b))
LOOP(fma3, "fma", __m256, __m256, _mm256_fmadd_ps(a, b, sum))
LOOP(avx512_f, "avx512f", __m512, __m512, _mm512_fmadd_ps(a, b, sum))
LOOP(avx512_bf16, "avx512bf16", __m512, __m512bh, _mm512_dpbf16_ps(sum, a, b))
#else
#include <arm_neon.h>
#define VECTOR "+w"
LOOP(neon_int8, "+simd", int16x8_t, int8x8_t, vmlal_s8(sum, a, b))
LOOP(dot_product, "arch=armv8.2-a+dotprod", int32x4_t, int8x16_t, vdotq_s32(sum, a, b))
LOOP(i8mm, "arch=armv8.2-a+i8mm", int32x4_t, int8x16_t, vmmlaq_s32(sum, a, b))
LOOP(neon_float, "+simd", float32x4_t, float32x4_t, vfmaq_f32(sum, a, b))
LOOP(fp16, "arch=armv8.2-a+fp16", float16x8_t, float16x8_t, vfmaq_f16(sum, a, b))
LOOP(bf16, "arch=armv8.2-a+bf16", float32x4_t, bfloat16x8_t, vbfmmlaq_f32(sum, a, b))
#endif

static const struct loop {
    const char *kind, *name;
    double products;
    void *(*run)(void *);
} loops[] = {
#ifdef __x86_64__
    { "int8", "AVX2", 32, avx2 },         { "int8", "AVX-VNNI", 32, avx_vnni },
    { "int8", "AVX-512", 64, avx512_bw }, { "int8", "AVX-512 VNNI", 64, avx512_vnni },
    { "float", "FMA", 8, fma3 },          { "float", "AVX-512", 16, avx512_f },
    { "float", "AVX-512 BF16", 32, avx512_bf16 },
#else
    { "int8", "NEON", 8, neon_int8 }, { "int8", "dot product", 16, dot_product },
    { "int8", "i8mm", 32, i8mm },     { "float", "NEON", 4, neon_float },
    { "float", "FP16", 8, fp16 },     { "float", "BF16", 16, bf16 },
#endif
    { 0 },
};
/* clang-format on */

static double now_s(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    pthread_t threads[MOST_THREADS];
    size_t count = argc == 4 ? strtoul(argv[1], NULL, 10) : 0;
    if (!count || count > MOST_THREADS)
        return EXIT_FAILURE;
    const struct loop *loop = loops;
    while (loop->run && (strcmp(loop->kind, argv[2]) != 0 || strcmp(loop->name, argv[3]) != 0))
        loop++;
    if (!loop->run)
        return EXIT_FAILURE;
    double best = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        double start_s = now_s();
        for (size_t i = 0; i < count; i++)
            if (pthread_create(&threads[i], NULL, loop->run, NULL) != 0)
                abort();
        for (size_t i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
        double rate = 2 * loop->products * SUMS * TURNS * (double)count / (now_s() - start_s) / 1e9;
        best = rate > best ? rate : best;
    }
    printf("%.1f\n", best);
    return EXIT_SUCCESS;
}
